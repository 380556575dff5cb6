"""The two steps that the blocks are made of: a convolution with its norm, and one with its upsampling."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from lowmm._conv import conv3d
from lowmm._conv_fusion import ChannelNorm, conv3d_interleave, conv3d_phase_filter, conv3d_prepare
from lowmm._formats import DTYPES, FLOAT_NAMES, FORMATS
from lowmm._fused._autoencoders._cache import CacheSlot
from lowmm._fused._autoencoders._layers import NO_PADDING, Convolution, channel_norm, channels_last, is_silu
from lowmm._tensor import QuantizedTensor


def step(
    layer: nn.Module,
    x: torch.Tensor,
    norm: nn.Module | None = None,
    activations: tuple[nn.Module, ...] = (),
    *,
    residual: torch.Tensor | None = None,
    slot: CacheSlot | None = None,
) -> torch.Tensor:
    """residual + layer(activations(norm(x))), channels-last. A module that cannot be bypassed is called."""
    conv = Convolution.of(layer)
    if conv is not None and conv.rank != x.dim():
        conv = None
    fused_norm = None
    if norm is not None:
        if conv is not None and (not activations or is_silu(activations)):
            fused_norm = channel_norm(norm, conv)
        if fused_norm is None:
            for module in (norm, *activations):
                x = module(x)
    if conv is not None:
        act = "silu" if fused_norm is not None and activations else None
        return convolve(conv, x, fused_norm, act, residual, slot)
    result = channels_last(layer(x) if slot is None else layer(x, slot.exchange(x)))
    return result if residual is None else result + residual


def describe_step(layer: nn.Module, norm: nn.Module | None = None, *activations: nn.Module) -> list[str]:
    """What step() would now fuse before the convolution."""
    conv = Convolution.of(layer)
    if conv is None or norm is None or channel_norm(norm, conv) is None:
        return []
    return ["norm"] if not activations else ["norm", "silu"] if is_silu(activations) else []


def convolve(
    conv: Convolution,
    x: torch.Tensor,
    norm: ChannelNorm | None = None,
    act: str | None = None,
    residual: torch.Tensor | None = None,
    slot: CacheSlot | None = None,
) -> torch.Tensor:
    if x.dim() == 4:
        residual = None if residual is None else residual.unsqueeze(2)
        return convolve(conv, x.unsqueeze(2), norm, act, residual).squeeze(2)
    stored, zeros = conv.stored, conv.zeros
    format, scale = stored.activations, stored.input_scale if stored.quantizes_input else None
    x = conv.onto_device(x)
    if slot is not None:
        operand = _after_cached_frames(x, format, norm, act, scale, slot)
        zeros = ((zeros[0][0] - (operand.shape[2] - x.shape[2]), zeros[0][1]), *zeros[1:])
    elif norm is None and conv.edges == NO_PADDING and format == FLOAT_NAMES[x.dtype]:
        operand = x
    else:
        operand = conv3d_prepare(x, format, norm=norm, act=act, padding=conv.edges, input_scale=scale)
    fuses = residual is not None and (residual.dtype, residual.device) == (x.dtype, x.device)
    result = conv3d(
        operand,
        stored.operand(),
        conv.bias(),
        conv.stride,
        zeros,
        out_dtype=x.dtype,
        memory_format=torch.channels_last_3d,
        residual=residual if fuses else None,
    )
    return result if residual is None or fuses else result + residual.to(x.device)


def _after_cached_frames(
    x: torch.Tensor,
    format: str,
    norm: ChannelNorm | None,
    act: str | None,
    scale: torch.Tensor | None,
    slot: CacheSlot,
) -> torch.Tensor | QuantizedTensor:
    """The convolution's operand. The cache has its format, unless each chunk has a scale of its own."""
    spec = FORMATS[format]
    is_fixed = not spec.scaled or scale is not None or (norm is not None and norm.groups is None)
    dtype = DTYPES[spec.element] if is_fixed and slot.may_hold(DTYPES[spec.element]) else x.dtype
    frames, new = slot.extend(x, dtype)
    if dtype != DTYPES[spec.element]:
        conv3d_prepare(x, norm=norm, act=act, out=new)
        slot.keep(frames)
        return conv3d_prepare(frames, format, input_scale=scale)  # type: ignore[no-any-return]
    written = conv3d_prepare(x, format, norm=norm, act=act, input_scale=scale, out=new)
    slot.keep(frames)
    return QuantizedTensor._of(format, frames.shape, [frames, written.scales]) if spec.scaled else frames


def can_upsample(conv: Convolution | None, factors: Sequence[float]) -> bool:
    """Whether phases_of() takes it: a doubled axis has 3 taps and keeps its size, and depth is causal."""
    if conv is None or max(conv.stride) > 1 or any(factor not in (1, 2) for factor in factors):
        return False
    doubled = ({((0, 0), (2, 0))}, *[{((1, 1), (0, 0)), ((0, 0), (1, 1))}] * 2)
    return all(
        factors[axis] == 1
        or (conv.stored.shape[2 + axis] == 3 and (conv.zeros[axis], conv.edges[axis]) in doubled[axis])
        for axis in range(3)
    )


def phases_of(conv: Convolution, x: torch.Tensor, factors: Sequence[int]) -> torch.Tensor:
    """For conv3d_interleave(). The sums of FP8 taps are 16-bit, and still less work than the taps in FP8."""
    stored = conv.stored
    x = conv.onto_device(x)
    if stored.quantizes_input:
        dtype = torch.bfloat16 if x.dtype == torch.float32 else x.dtype
    else:
        dtype = DTYPES[stored.activations]
    edges = ((1, 0), *conv.edges[1:]) if factors[0] == 2 else conv.edges  # the first frame is not doubled
    operand = (
        x
        if x.dtype == dtype and edges == NO_PADDING
        else conv3d_prepare(x, FLOAT_NAMES[dtype], padding=edges)
    )
    filter = conv3d_phase_filter(stored.operand(), factors, dtype=dtype)
    if (bias := conv.bias()) is not None:
        bias = bias.repeat(math.prod(factors))
    return conv3d(
        operand, filter, bias, 1, conv.zeros, out_dtype=x.dtype, memory_format=torch.channels_last_3d
    )


def upsample(conv: Any, x: torch.Tensor, factors: Sequence[int]) -> torch.Tensor:
    size = [factor * size for factor, size in zip(factors, x.shape[2:], strict=True)]
    size[0] -= factors[0] - 1
    return conv3d_interleave(phases_of(conv, x, factors), size, factors)
