"""nn.Linear, and transformers' Conv1D, which is a Linear with its weight transposed."""

from typing import Any

import torch
from torch import nn

from lowmm import _checks
from lowmm._gemm import Gradient
from lowmm._gradient import needs_gradient
from lowmm._linear import linear
from lowmm.nn._joined import Part
from lowmm.nn._layer import QuantizedLayer, autocast_input
from lowmm.nn._lazy_weight import LazyWeight
from lowmm.nn._stored import StoredWeight


class QuantizedLinear(QuantizedLayer):
    quantized: StoredWeight
    bias: torch.Tensor | None

    @classmethod
    def base_class(cls, layer: nn.Module) -> type[nn.Module] | None:
        for kind in type(layer).__mro__:
            if kind is nn.Linear or (
                kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
            ):
                return kind
        return None

    @classmethod
    def why_unsupported(cls, layer: nn.Module) -> str:
        if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
            return "MultiheadAttention multiplies by its weight itself"
        return "" if layer.get_parameter("weight").dim() == 2 else "its weight is not a matrix"

    @classmethod
    def oriented(cls, layer: nn.Module, weight: torch.Tensor) -> torch.Tensor:
        return weight if isinstance(layer, nn.Linear) else weight.T

    @property
    def weight(self) -> torch.Tensor:
        shape = self.quantized.shape
        return LazyWeight.of(self, shape if isinstance(self, nn.Linear) else shape[::-1])

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.gemm(input, bias_of(self))

    def gemm(self, input: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return project(input, self._modules["quantized"], bias)  # type: ignore[arg-type]


def bias_of(layer: Any) -> torch.Tensor | None:
    parameters = layer._parameters  # Module.__getattr__ is slow
    bias: torch.Tensor | None = parameters["bias"] if "bias" in parameters else layer.bias  # noqa: SIM401
    return bias


def project(input: torch.Tensor, stored: StoredWeight, bias: torch.Tensor | None) -> torch.Tensor:
    """What a linear layer with these weights does, with the gradients of its input and bias."""
    k = stored._packing.shape[1]
    x = stored.onto_device(autocast_input(_checks.tensor(input, "input")))
    if x.dim() == 0 or x.shape[-1] != k:
        raise ValueError(f"input: has the shape {list(x.shape)}, but must be [..., {k}]")
    if not needs_gradient(x, bias):
        return _multiplied(x, stored, bias)
    with torch.no_grad():
        result = _multiplied(x, stored, bias)
    return Gradient.apply(result, x, bias, None, stored, stored.tf32, 0)  # type: ignore[no-any-return, no-untyped-call]


def _multiplied(x: torch.Tensor, stored: StoredWeight, bias: torch.Tensor | None) -> torch.Tensor:
    return stored.multiply(x, bias) if isinstance(stored, Part) else linear(x, stored, bias)
