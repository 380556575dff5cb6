"""The passes on either side of a convolution in an autoencoder. Their new results are channels-last."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from lowmm import _checks, _native
from lowmm._conv import Padding, PerAxis, padding_pairs, per_axis
from lowmm._formats import CONV_RANK, DTYPES, FLOAT_NAMES, find_format
from lowmm._gradient import for_inference, for_inference_out, history
from lowmm._packed import Operand, operand
from lowmm._tensor import QuantizedTensor

_NO_NORM, _RMS_NORM, _GROUP_NORM = range(3)


class ChannelNorm:
    """An RMSNorm over each pixel's channels or, given `groups`, torch's GroupNorm; in FP32.

    `weight` and `bias` are [C] or None, and are not copied.
    """

    def __init__(
        self,
        weight: torch.Tensor | None = None,
        bias: torch.Tensor | None = None,
        eps: float = 1e-6,
        groups: int | None = None,
    ) -> None:
        self.weight = None if weight is None else _checks.tensor(weight, "weight")
        self.bias = None if bias is None else _checks.tensor(bias, "bias")
        self.eps = _checks.real(eps, "eps")
        self.groups = None if groups is None else _checks.whole(groups, "groups")

    def __repr__(self) -> str:
        return f"ChannelNorm(eps={self.eps}, groups={self.groups})"


def empty_channels_last(like: torch.Tensor, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=torch.channels_last_3d)


def conv3d_prepare(
    x: torch.Tensor,
    format: str | None = None,
    *,
    norm: ChannelNorm | None = None,
    act: str | None = None,
    padding: Padding = 0,
    input_scale: torch.Tensor | float | None = None,
    out: torch.Tensor | None = None,
) -> Any:
    """quantize(pad(act(norm(x)))) for `x` [N, C, D, H, W], as conv3d() reads it fastest.

    Args:
        format: "fp8_tensor" gives a QuantizedTensor. "fp32", "bf16" and "fp16" give a tensor, and so does
            None, which means the dtype of `out` or else of `x`.
        act: "silu" or None.
        padding: copies of the edge, given as for conv3d(), which itself pads with zeros.
        input_scale: a calibrated FP8 scale. Without one, the scale comes from a bound on the values. After an
            RMSNorm that depends on the norm alone, so all the chunks of a video share it.
        out: where to write the elements, such as some frames of a longer tensor.
    """
    _checks.rank(_checks.tensor(x, "x").shape, "x", (CONV_RANK,), "[N, C, D, H, W]")
    spec = find_format(format or FLOAT_NAMES[x.dtype if out is None else _checks.tensor(out, "out").dtype])
    if spec.scaled and spec.name != "fp8_tensor":
        raise ValueError(f"format: is {format}, but must be fp32, bf16, fp16 or fp8_tensor")
    if act not in (None, "silu"):
        raise ValueError(f'act: is {act!r}, but must be "silu" or None')
    if norm is None:
        kind, weight, bias, eps, groups = _NO_NORM, None, None, 0.0, None
    elif isinstance(norm, ChannelNorm):
        weight, bias, eps, groups = norm.weight, norm.bias, norm.eps, norm.groups
        kind = _RMS_NORM if groups is None else _GROUP_NORM
    else:
        raise TypeError(f"norm: has the type {type(norm).__name__}, but must be a lowmm.ChannelNorm")
    before, after = padding_pairs(padding)
    shape = (*x.shape[:2], *[x.shape[2 + axis] + before[axis] + after[axis] for axis in range(3)])
    dtype = DTYPES[spec.element]
    if out is not None and spec.scaled:
        _checks.tensor(out, "out", (dtype,))
    elif out is not None:
        _checks.writable(_checks.tensor(out, "out", (dtype,)), "out", shape)
    parts = [empty_channels_last(x, shape, dtype) if out is None else out]
    if spec.scaled:  # the library writes no scale for an empty tensor
        make = x.new_empty if x.numel() else x.new_zeros
        parts.append(make(spec.scale_shape(shape), dtype=torch.float32))

    flags = 0 if act is None else _native.ACTIVATIONS[act][0]
    options = (flags, [*before, *after], _checks.scale(input_scale, "input_scale", x))
    _native.call(_native.conv3d_prepare, x, parts, spec.name, kind, weight, bias, eps, groups or 0, *options)
    inputs = (x, weight, bias, input_scale)
    if spec.scaled:
        return QuantizedTensor._of(spec.name, shape, parts, history(*inputs))
    return for_inference(parts[0], *inputs) if out is None else for_inference_out(out, False, *inputs)


def conv3d_phase_filter(
    filter: Operand, factors: PerAxis = (1, 2, 2), *, dtype: torch.dtype = torch.bfloat16
) -> torch.Tensor:
    """The filter that does to `x` what `filter` does to `x` upsampled by `factors`, which are 1 or 2.

    Each doubled axis goes from 3 taps to 2, and doubles the output channels; see conv3d_interleave().
    """
    parts, layout = operand(filter, "filter")
    _checks.rank(filter.shape, "filter", (CONV_RANK,), "[K, C, T, R, S]")
    each = _factors(factors, "factors")
    taps = [size if factor == 1 else 2 for size, factor in zip(filter.shape[2:], each, strict=True)]
    shape = (math.prod(each) * filter.shape[0], filter.shape[1], *taps)
    out = empty_channels_last(parts[0], shape, _checks.float_dtype(dtype, "dtype"))
    _native.call(_native.conv3d_phase_filter, parts, layout, out, each)
    return for_inference(out, filter)


def conv3d_interleave(
    phases: torch.Tensor,
    size: Sequence[int],
    factors: PerAxis = (1, 2, 2),
    *,
    shortcut: torch.Tensor | None = None,
    shortcut_factors: PerAxis = (1, 2, 2),
) -> torch.Tensor:
    """Merges the result of a convolution with a conv3d_phase_filter(). Along a doubled axis,
    out[i] is phase i % 2 at (i + 1) // 2.

    Args:
        size: the result's depth, height and width.
        shortcut: upsampled by `shortcut_factors` and added. It may have m times the result's channels: of the
            F copies of a pixel, copy q then takes the channels k m + q m // F.
    """
    _checks.rank(_checks.tensor(phases, "phases").shape, "phases", (CONV_RANK,), "[N, F K, D, H, W]")
    if shortcut is not None:
        _checks.tensor(shortcut, "shortcut")
    each = _factors(factors, "factors")
    shape = (phases.shape[0], phases.shape[1] // math.prod(each), *per_axis(size, "size"))
    out = empty_channels_last(phases, shape, phases.dtype)
    both = [*each, *_factors(shortcut_factors, "shortcut_factors")]
    _native.call(_native.conv3d_interleave, phases, out, shortcut, both)
    return for_inference(out, phases, shortcut)


def _factors(value: PerAxis, name: str) -> list[int]:
    each = per_axis(value, name)
    if max(each) > 2:
        raise ValueError(f"{name}: is {value}, but each must be 1 or 2")
    return each
