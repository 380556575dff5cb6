"""nn.Linear, and transformers' Conv1D, which is a Linear with its weight transposed."""

import math

import torch
from torch import nn

from lowmm import _checks
from lowmm._gemm import gemm
from lowmm._gradient import for_inference
from lowmm.nn._layer import LazyWeight, QuantizedLayer, autocast_input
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
        return self.product(input, self.bias)

    def product(self, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        stored = self.quantized
        x = autocast_input(_checks.tensor(x, "input"))
        n, k = stored.shape
        if x.dim() == 0 or x.shape[-1] != k:
            raise ValueError(f"input: has the shape {list(x.shape)}, but the layer takes [..., {k}]")
        rows = x.reshape(math.prod(x.shape[:-1]), k)
        if stored.order is not None:
            rows = rows.index_select(1, stored.order)
        # Rows that are not contiguous would take the slower, portable kernel.
        a = stored.as_activations(rows.contiguous())
        out = gemm(a, stored.operand(), bias, out_dtype=x.dtype, tf32=stored.tf32).view(*x.shape[:-1], n)
        return out if isinstance(a, torch.Tensor) else for_inference(out, x)
