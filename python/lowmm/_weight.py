"""QuantizedWeight: all that a layer needs to multiply by its weights."""

from dataclasses import dataclass

import torch

from lowmm._convert import dequantize
from lowmm._tensor import QuantizedTensor


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """A layer's weights, in the plain layout.

    Attributes:
        tensor: [N, K], experts [E, N, K], or a filter [K, C, T, R, S].
        activations: the format that the input takes first; None leaves it as it comes.
        input_scale: the input's calibrated scale, or global scale for nvfp4; None searches at each call.
        order: [K] or [E, K]; column j of `tensor` meets column order[j] of the input. GPTQ's act-order
            scatters each group along K, and sorting brings it together. None where they match.
    """

    tensor: QuantizedTensor
    activations: str | None = None
    input_scale: torch.Tensor | None = None
    order: torch.Tensor | None = None

    def dequantize(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The values, with their columns in the input's order."""
        return in_input_order(dequantize(self.tensor, dtype), self.order)

    def to(self, device: torch.device | str) -> "QuantizedWeight":
        scale, order = (None if part is None else part.to(device) for part in (self.input_scale, self.order))
        return QuantizedWeight(self.tensor.to(device), self.activations, scale, order)


def in_input_order(values: torch.Tensor, order: torch.Tensor | None) -> torch.Tensor:
    if order is None:
        return values
    return values.gather(-1, order.argsort()[..., None, :].expand(values.shape))
