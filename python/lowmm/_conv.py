"""Convolution in three dimensions."""

from collections.abc import Sequence

import torch

from lowmm import _checks, _native
from lowmm._formats import CONV_RANK
from lowmm._gemm import flags
from lowmm._gradient import for_inference, for_inference_out
from lowmm._packed import Operand, input_operand, operand
from lowmm._tensor import QuantizedTensor

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


def conv3d(
    x: torch.Tensor | QuantizedTensor,
    filter: Operand,
    bias: torch.Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    act_amax: torch.Tensor | float | None = None,
    fp4_block_size: int = 0,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    memory_format: torch.memory_format = torch.preserve_format,
    accumulate: bool = False,
    fast_accum: bool = False,
    as_bf16: bool = False,
    max_sms: int = 0,
    residual: torch.Tensor | None = None,
) -> torch.Tensor:
    """As torch.nn.functional.conv3d, for `x` [..., C, D, H, W] and a filter [K, C, T, R, S].

    A GPU rounds FP32 operands to TF32, as torch does. An fp8_tensor `x` goes with an fp8_tensor or fp8_row
    filter. Other options are as for gemm().

    Args:
        padding: also "same" or "valid", and an axis may have a pair (before, after), as causal video needs.
        groups: only 1.
        fp4_block_size: 16, 32, 64, 128 or 256 fake-quantizes each window of `x` to FP4.
        act_amax: the calibrated amax of `x`, which FP4 needs.
        as_bf16: rounds FP32 operands to BF16, on any device, which is about twice as fast on a GPU.
        memory_format: the result's; by default that of `x`, which quantize() makes channels_last_3d.
        residual: added before the rounding. It has the result's shape and dtype, and may be `out`.
    """
    x_parts, x_layout = input_operand(x, "x")
    filter_parts, filter_layout = operand(filter, "filter")
    _checks.rank(filter.shape, "filter", (CONV_RANK,), "[K, C, T, R, S]")
    if x.ndim < CONV_RANK - 1 or (x.ndim != CONV_RANK and isinstance(x, QuantizedTensor)):
        raise ValueError(f"x: has the shape {list(x.shape)}, but must be [N, C, D, H, W]")
    if groups != 1:
        raise ValueError(f"groups: is {groups}, but grouped convolution is not supported")
    if bias is not None:
        _checks.tensor(bias, "bias")
    strides, dilations = per_axis(stride, "stride"), per_axis(dilation, "dilation")
    kernel_span = [step * (size - 1) + 1 for step, size in zip(dilations, filter.shape[2:], strict=True)]
    before, after = _padding(padding, kernel_span, strides)
    padded = [x.shape[axis] + before[axis] + after[axis] for axis in (-3, -2, -1)]
    if any(size < least for size, least in zip(padded, kernel_span, strict=True)):
        raise ValueError(f"filter: spans {kernel_span}, but the padded input has only {padded}")
    out_dims = (filter.shape[0], *[(padded[i] - kernel_span[i]) // strides[i] + 1 for i in range(3)])

    if x.ndim != CONV_RANK:
        x_parts = [x_parts[0][None] if x.ndim < CONV_RANK else x_parts[0].flatten(0, -CONV_RANK)]
    shape = (*x.shape[:-4], *out_dims)
    if out is None and _channels_last(x_parts[0], memory_format):
        stored = (*x.shape[:-4], *out_dims[1:], out_dims[0])
        result = _checks.output(None, out_dtype, accumulate, stored, x_parts[0]).movedim(-1, -4)
        result = result.detach()  # autograd refuses to give a view a history of its own
    else:
        result = _checks.output(out, out_dtype, accumulate, shape, x_parts[0])
    staged = out is not None and x.ndim > CONV_RANK and not out.is_contiguous()
    target = result.contiguous() if staged else result
    if x.ndim != CONV_RANK:
        target = target.view(x_parts[0].shape[0], *out_dims)

    window = [*strides, *dilations, *before, *after]
    fp4 = (_checks.scale(act_amax, "act_amax", x_parts[0]), fp4_block_size)
    options = (bias, window, *fp4, flags(accumulate, fast_accum, False) + _native.AS_BF16 * as_bf16, max_sms)
    addend = None if residual is None else _laid_out_as(_checks.shaped(residual, "residual", shape), target)
    _native.call(_native.conv3d, x_parts, x_layout, filter_parts, filter_layout, target, *options, addend)
    if staged:
        result.copy_(target.view(shape))
    inputs = (x, filter, bias, act_amax, residual)
    return for_inference(result, *inputs) if out is None else for_inference_out(out, accumulate, *inputs)


def _laid_out_as(residual: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    """The residual or a copy of it, with the strides of `out` and its place within 16 bytes."""
    if residual.shape != out.shape:
        residual = residual.reshape(out.shape)
    dims = zip(out.shape, out.stride(), residual.stride(), strict=True)
    same_strides = all(size == 1 or ours == theirs for size, ours, theirs in dims)
    place, own_place = (
        (0, 0) if torch.compiler.is_compiling() else (out.data_ptr() % 16, residual.data_ptr() % 16)
    )
    if out.numel() == 0 or (same_strides and place == own_place):
        return residual
    first = 0 if place % out.element_size() else place // out.element_size()
    span = 1 + sum((size - 1) * stride for size, stride in zip(out.shape, out.stride(), strict=True))
    return (
        residual.new_empty(first + span).as_strided(out.shape, out.stride(), first).copy_(residual.detach())
    )


def _channels_last(x: torch.Tensor, memory_format: torch.memory_format) -> bool:
    if memory_format == torch.preserve_format:
        return x.stride(1) == 1 and x.shape[1] > 1 and not x.is_contiguous()
    if memory_format not in (torch.contiguous_format, torch.channels_last_3d):
        raise ValueError(f"memory_format: is {memory_format}, which is not for 5-D tensors")
    return memory_format == torch.channels_last_3d


def _three(value: object, name: str) -> list[object]:
    entries = list(value) if isinstance(value, list | tuple) else [value]
    if len(entries) not in (1, 3):
        raise ValueError(f"{name}: is {value}, but must have one entry or three")
    return entries * (3 // len(entries))


def _whole(value: object, name: str, least: int) -> int:
    number = _checks.whole(value, name)
    if not least <= number < 2**31:
        raise ValueError(f"{name}: holds {number}, but must be at least {least} and below 2^31")
    return number


def per_axis(value: PerAxis, name: str) -> list[int]:
    return [_whole(entry, name, 1) for entry in _three(value, name)]


def _padding(padding: Padding, kernel_span: list[int], strides: list[int]) -> tuple[list[int], list[int]]:
    if isinstance(padding, str):
        if padding == "same" and strides == [1, 1, 1]:
            return [(size - 1) // 2 for size in kernel_span], [size // 2 for size in kernel_span]
        if padding != "valid":
            raise ValueError(f'padding: is "{padding}", but must be "valid", or "same" with a stride of 1')
        padding = 0
    return padding_pairs(padding)


def padding_pairs(padding: Padding) -> tuple[list[int], list[int]]:
    """The padding before and after, each along D, H and W."""
    pairs = [
        entry if isinstance(entry, list | tuple) else (entry, entry) for entry in _three(padding, "padding")
    ]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"padding: is {padding}, but an axis takes a number or a pair (before, after)")
    return [_whole(pair[0], "padding", 0) for pair in pairs], [
        _whole(pair[1], "padding", 0) for pair in pairs
    ]
