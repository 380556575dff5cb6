"""Tensors that are mapped from a safetensors file start at odd addresses if its header is not padded."""

from collections.abc import Container

import torch
from torch import nn

_ALLOCATOR_ALIGNMENT = 64  # bytes, of torch's CPU allocator


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if its address is a multiple of its element size, and otherwise a copy."""
    return tensor.detach().clone() if _is_misaligned(tensor, tensor.element_size()) else tensor


def align_parameters(layer: nn.Module, skip: Container[str] = ()) -> None:
    """Moves the layer's own misaligned parameters, which an operator would otherwise copy at each call."""
    for name, parameter in layer.named_parameters(recurse=False):
        if name not in skip and _is_misaligned(parameter, _ALLOCATOR_ALIGNMENT):
            parameter.data = parameter.data.clone()


def align_linear_layers(model: nn.Module) -> None:
    """Aligns the linear layers that torch still runs, such as the output head.

    torch's CPU GEMV rounds differently at different addresses, so a model's output would otherwise depend
    on where in a file its weights were.
    """
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            align_parameters(layer)


def _is_misaligned(tensor: torch.Tensor, alignment: int) -> bool:
    may_be_mapped = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.is_cpu
    return may_be_mapped and tensor.layout == torch.strided and tensor.data_ptr() % alignment != 0
