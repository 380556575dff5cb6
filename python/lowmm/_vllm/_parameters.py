"""What dense layers and experts share: making parameters for vLLM's loaders, and replacing them."""

from collections.abc import Iterable, Mapping

import torch
from torch import nn


def dropped() -> nn.Parameter:
    """An empty parameter, whose loader drops a tensor that the file may have."""
    parameter = nn.Parameter(torch.empty(0, dtype=torch.uint8), requires_grad=False)
    parameter.weight_loader = _drop  # type: ignore[attr-defined]
    return parameter


def _drop(param: nn.Parameter, loaded_weight: torch.Tensor, *arguments: object, **options: object) -> bool:
    return True


def replace(layer: nn.Module, old: Iterable[str], new: Mapping[str, torch.Tensor | None]) -> None:
    """All that a layer reads is a parameter, since that is where vLLM copies reloaded weights."""
    for name in old:
        delattr(layer, name)
    for name, tensor in new.items():
        layer.register_parameter(name, None if tensor is None else nn.Parameter(tensor, requires_grad=False))
