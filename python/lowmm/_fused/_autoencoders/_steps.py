"""The two steps that the blocks are made of: a convolution with its norm, and one with its upsampling."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from lowmm._conv import conv3d
from lowmm._conv_fusion import (
    ChannelNorm,
    conv3d_interleave,
    conv3d_phase_filter,
    conv3d_prepare,
    empty_channels_last,
)
from lowmm._formats import DTYPES, FLOAT_NAMES, FORMATS
from lowmm._fused._autoencoders._cache import CacheSlot
from lowmm._fused._autoencoders._layers import NO_PADDING, Convolution, channel_norm, channels_last, is_silu
from lowmm._tensor import QuantizedTensor
from lowmm.nn._conv import require_channels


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
    stored = conv.stored
    require_channels(x, stored)
    format, scale = stored.activations, stored.input_scale if stored.quantizes_input else None
    scale_varies = stored.quantizes_input and scale is None and (norm is None or norm.groups is not None)
    x = conv.onto_device(x)
    if residual is not None and (residual.dtype, residual.device) != (x.dtype, x.device):
        return convolve(conv, x, norm, act, None, slot) + residual.to(x.device)

    operand: Any = None
    dtype, zeros = x.dtype, conv.zeros
    if slot is not None:  # the cache has the operand's format, unless each chunk has a scale of its own
        element = DTYPES[FORMATS[format].element]
        is_operand = not scale_varies and slot.may_hold(element)
        frames, new = slot.extend(x, element if is_operand else dtype)
        zeros = ((zeros[0][0] - (frames.shape[2] - x.shape[2]), zeros[0][1]), *zeros[1:])
        if is_operand:
            written = conv3d_prepare(x, format, norm=norm, act=act, input_scale=scale, out=new)
            operand = (
                QuantizedTensor._of(format, frames.shape, [frames, written.scales])
                if stored.quantizes_input
                else frames
            )
        else:
            conv3d_prepare(x, norm=norm, act=act, out=new)
            x, norm, act = frames, None, None
        slot.keep(frames)
    elif norm is None and conv.edges == NO_PADDING and format == FLOAT_NAMES[dtype]:
        operand = x
    filter, bias = stored.operand(), conv.bias()

    def run(x: torch.Tensor, residual: torch.Tensor | None, out: torch.Tensor | None = None) -> torch.Tensor:
        ready = operand
        if ready is None:
            ready = conv3d_prepare(x, format, norm=norm, act=act, padding=conv.edges, input_scale=scale)
        options: dict[str, Any] = {"out": out, "out_dtype": dtype, "memory_format": torch.channels_last_3d}
        return conv3d(ready, filter, bias, conv.stride, zeros, residual=residual, **options)

    if not scale_varies or len(x) == 1:
        return run(x, residual)
    # The samples go in turn, since one scale for all would make each depend on the others.
    addends = [None] * len(x) if residual is None else residual.split(1)
    first = run(x[:1], addends[0])
    result = empty_channels_last(first, (len(x), *first.shape[1:]), dtype)
    result[:1] = first
    for i in range(1, len(x)):
        run(x[i : i + 1], addends[i], result[i : i + 1])
    return result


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
