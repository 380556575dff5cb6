"""Tensors [..., K] in the forms that the operators take as one matrix."""

import math

import torch

from lowmm._tensor import QuantizedTensor


def input_rows(value: torch.Tensor) -> torch.Tensor:
    """The tensor itself if the bindings can flatten it, and otherwise a matrix: a view if there is one."""
    if value.dim() == 2 or value.is_contiguous():
        return value
    return value.reshape(math.prod(value.shape[:-1]), value.shape[-1])


def output_rows(out: torch.Tensor) -> torch.Tensor:
    """`out` itself if the bindings can flatten it, and otherwise a new tensor to copy into it afterwards."""
    return out if out.dim() == 2 or out.is_contiguous() else out.new_empty(out.shape)


def quantized_rows(x: QuantizedTensor) -> QuantizedTensor:
    rows = x._as_rows()
    if rows is None:
        raise ValueError(f"x: is a batch {list(x.shape)} whose rows share scales; quantize it as one matrix")
    return rows
