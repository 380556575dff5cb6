"""Residual add, RMSNorm and quantization, in one pass over the activations."""

import math
from typing import overload

import torch

from lowmm import _checks, _native
from lowmm._formats import DTYPES, FLOAT_NAMES, Format, find_format, plain_layout
from lowmm._gradient import for_inference, for_inference_out, history
from lowmm._rows import input_rows, output_rows
from lowmm._tensor import QuantizedTensor, empty_parts


class RmsNorm:
    """x / sqrt(mean(x^2) + eps) x (weight + offset), along the last dimension and in FP32.

    `weight` [K] is not copied, so a parameter may be loaded or moved afterwards. Gemma's `offset` is 1.
    """

    def __init__(self, weight: torch.Tensor, eps: float, offset: float = 0.0) -> None:
        self.weight = _checks.tensor(weight, "weight")
        _checks.rank(weight.shape, "weight", (1,), "[K]")
        self.eps = _checks.real(eps, "eps")
        self.offset = _checks.real(offset, "offset")

    def __repr__(self) -> str:
        return f"RmsNorm({list(self.weight.shape)}, eps={self.eps}, offset={self.offset})"


def norm_arguments(norm: RmsNorm) -> tuple[torch.Tensor, float, float]:
    if not isinstance(norm, RmsNorm):
        raise TypeError(f"norm: has the type {type(norm).__name__}, but must be a lowmm.RmsNorm")
    return norm.weight, norm.eps, norm.offset


@overload
def rms_norm(
    x: torch.Tensor,
    norm: RmsNorm,
    format: None = None,
    *,
    residual: torch.Tensor | None = None,
    sum: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor: ...


@overload
def rms_norm(
    x: torch.Tensor,
    norm: RmsNorm,
    format: str,
    *,
    residual: torch.Tensor | None = None,
    sum: torch.Tensor | None = None,
    input_scale: torch.Tensor | float | None = None,
) -> QuantizedTensor: ...


def rms_norm(
    x: torch.Tensor,
    norm: RmsNorm,
    format: str | None = None,
    *,
    residual: torch.Tensor | None = None,
    sum: torch.Tensor | None = None,
    input_scale: torch.Tensor | float | None = None,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor | QuantizedTensor:
    """quantize(norm(x + residual), format) for `x` [..., K], or a plain tensor if there is no format.

    Args:
        residual: added to `x` first. The sum is rounded to the residual's dtype.
        sum: receives that sum. It may be `residual` or `x`.
        input_scale: a calibrated scale, or global scale for nvfp4, which replaces the search.
        out, out_dtype: as for gemm(), if there is no format. `out` may be `x`.
    """
    shape = tuple(_checks.tensor(x, "x").shape)
    if not shape:
        raise ValueError("x: has no dimensions, but must be [..., K]")
    gain, eps, offset = norm_arguments(norm)
    added = None if residual is None else input_rows(_checks.shaped(residual, "residual", shape))
    scale = _checks.scale(input_scale, "input_scale", x)
    sums = [] if sum is None else [output_rows(_checks.writable(sum, "sum", shape))]
    if format is None:
        plain = _checks.output(out, out_dtype, False, shape, x)
        parts, layout = [output_rows(plain)], FLOAT_NAMES[plain.dtype]
    else:
        spec = find_format(format)
        if out is not None or out_dtype is not None:
            raise ValueError(f"{'out_dtype' if out is None else 'out'}: is given, but so is a format")
        parts, layout = _quantized_parts(spec, x), plain_layout(spec, shape[-1])

    _native.call(_native.rms_norm, input_rows(x), gain, eps, offset, parts, layout, added, sums, scale)
    result: torch.Tensor | QuantizedTensor
    if format is not None:
        made_from = history(x, residual, gain, input_scale)
        result = QuantizedTensor._of(format, (parts[0].shape[0], shape[-1]), parts, made_from)._from_rows(
            shape
        )
    elif out is None:
        result = for_inference(plain, x, residual, gain)
    else:
        result = _written(out, parts[0], x, residual, gain)
    if sum is not None:
        _written(sum, sums[0], x, residual)
    return result


def _quantized_parts(spec: Format, x: torch.Tensor) -> list[torch.Tensor]:
    """The parts for all rows of `x` as one matrix."""
    if spec.block_rows > 1:
        _checks.rank(x.shape, "x", (2,), f"[M, K] for {spec.name}, whose blocks span rows")
    _checks.rank(x.shape, "x", (2, 3, 4), "[rows, K] with up to two batch dimensions, to be quantized")
    scale_dtype = x.dtype if spec.element == "int4" else DTYPES.get(spec.scale)
    parts = empty_parts(spec, (math.prod(x.shape[:-1]), x.shape[-1]), x, scale_dtype, scale_dtype)
    if x.numel() == 0:  # the library writes nothing then
        for part in parts[1:]:
            part.zero_()
    return parts


def _written(out: torch.Tensor, target: torch.Tensor, *inputs: object) -> torch.Tensor:
    if target is not out:
        out.copy_(target)
    return for_inference_out(out, False, *inputs)
