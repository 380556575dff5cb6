"""Joining quantized tensors, with no value changed."""

from collections.abc import Sequence

import torch

from lowmm._formats import CONV_RANK, FORMATS
from lowmm._gradient import history
from lowmm._tensor import QuantizedTensor


def cat(tensors: Sequence[QuantizedTensor]) -> QuantizedTensor:
    """Joins matrices along their rows, as Q, K and V are joined for one GEMM.

    Where scales would have to be shared, each row gets its own: *_tensor becomes *_row, and fp8_block
    becomes fp8_group unless the boundaries lie between blocks. nvfp4 tensors must have equal global scales.
    """
    first = _check(tensors)
    axis = 0 if first.ndim == CONV_RANK else first.ndim - 2
    for i, tensor in enumerate(tensors):
        if tensor.shape[:axis] + tensor.shape[axis + 1 :] != first.shape[:axis] + first.shape[axis + 1 :]:
            raise _other_shape(i, tensor, first, "may differ only in their rows")

    block = FORMATS[first.format].block_rows
    boundaries_fit = all(block and tensor.shape[axis] % block == 0 for tensor in tensors[:-1])
    if not boundaries_fit or any(tensor.format != first.format for tensor in tensors):
        tensors = [tensor._with_row_scales() for tensor in tensors]
    columns = _columns(tensors)
    shared = []
    if first.global_scale is not None:
        shared = [torch.ops.lowmm.shared_global_scale(columns.pop())]
    shape = (*first.shape[:axis], sum(tensor.shape[axis] for tensor in tensors), *first.shape[axis + 1 :])
    return QuantizedTensor._of(
        tensors[0].format, shape, [torch.cat(parts, axis) for parts in columns] + shared, history(*tensors)
    )


def stack(tensors: Sequence[QuantizedTensor]) -> QuantizedTensor:
    """Makes a batch [E, rows, K] of matrices, such as experts. Each keeps its scales."""
    first = _check(tensors)
    if first.ndim > 3:
        raise ValueError(
            f"tensors[0]: has the shape {list(first.shape)}, but a tensor has at most two batch dimensions"
        )
    for i, tensor in enumerate(tensors):
        if tensor.shape != first.shape:
            raise _other_shape(i, tensor, first, "must be equal")
    parts = [torch.stack(column) for column in _columns(tensors)]
    return QuantizedTensor._of(first.format, (len(tensors), *first.shape), parts, history(*tensors))


def _check(tensors: Sequence[QuantizedTensor]) -> QuantizedTensor:
    if not isinstance(tensors, Sequence):
        raise TypeError(f"tensors: has the type {type(tensors).__name__}, but must be a list")
    if not tensors:
        raise ValueError("tensors: is empty")
    for i, tensor in enumerate(tensors):
        if not isinstance(tensor, QuantizedTensor):
            raise TypeError(
                f"tensors[{i}]: has the type {type(tensor).__name__}, but must be a QuantizedTensor"
            )
        if tensor.device != tensors[0].device:
            raise ValueError(f"tensors[{i}]: is on {tensor.device}, but tensors[0] is on {tensors[0].device}")
    return tensors[0]


def _other_shape(i: int, tensor: QuantizedTensor, first: QuantizedTensor, rule: str) -> ValueError:
    return ValueError(
        f"tensors[{i}]: has the shape {list(tensor.shape)}, but tensors[0] has {list(first.shape)}, "
        f"and they {rule}"
    )


def _columns(tensors: Sequence[QuantizedTensor]) -> list[list[torch.Tensor]]:
    """All the data, all the scales, and so on. INT4 scales of mixed dtypes become FP32."""
    for i, tensor in enumerate(tensors):
        if tensor.format != tensors[0].format:
            raise TypeError(f"tensors[{i}]: is {tensor.format}, but tensors[0] is {tensors[0].format}")
    columns = [list(parts) for parts in zip(*[tensor._parts() for tensor in tensors], strict=True)]
    upcast = False
    for i, parts in enumerate(columns):
        upcast = upcast or any(part.dtype != parts[0].dtype for part in parts)
        if upcast:  # offsets are upcast whenever their scales are
            columns[i] = [part.float() for part in parts]
    return columns


def _shared_global_scale(scales: list[torch.Tensor]) -> torch.Tensor:
    rule = (
        "tensors: have different global scales, which nvfp4 cannot join without changing values; "
        "quantize them together, or with one global_scale"
    )
    equal = (torch.stack(scales) == scales[0]).all()
    if equal.is_cuda and torch.cuda.is_current_stream_capturing():
        torch._assert_async(equal, rule)  # the host cannot read a value during capture
    elif not equal:
        raise ValueError(rule)
    return scales[0].clone()


# An operator, so that a compiled graph checks the values each time it runs.
_library = torch.library.Library("lowmm", "FRAGMENT")
_library.define("shared_global_scale(Tensor[] scales) -> Tensor")
_library.impl("shared_global_scale", _shared_global_scale, "CompositeExplicitAutograd")
torch.library.register_fake("lowmm::shared_global_scale", lambda scales: scales[0].clone(), lib=_library)
