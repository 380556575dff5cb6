"""nn.Linear, and transformers' Conv1D, which is a Linear with its weight transposed."""

import torch
from torch import nn

from lowmm import _checks
from lowmm._linear import linear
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

    def dequantized_weight(self) -> torch.Tensor:
        return self.oriented(self, self.quantized.values())

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        parameters = self._parameters  # Module.__getattr__ is slow
        return self.gemm(input, parameters["bias"] if "bias" in parameters else self.bias)  # noqa: SIM401

    def gemm(self, input: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        stored: StoredWeight = self._modules["quantized"]  # type: ignore[assignment]
        k = stored._packing.shape[1]
        x = autocast_input(_checks.tensor(input, "input"))
        if x.dim() == 0 or x.shape[-1] != k:
            raise ValueError(f"input: has the shape {list(x.shape)}, but must be [..., {k}]")
        return linear(x, stored, bias)
