"""Joining quantized linear layers that read the same input."""

from collections.abc import Sequence

import torch
from torch import nn

from lowmm._join import cat
from lowmm._weight import QuantizedWeight
from lowmm.nn import QuantizedLinear, StoredWeight


def cat_layers(layers: Sequence[nn.Module]) -> QuantizedLinear:
    """One quantized nn.Linear whose outputs are those of the layers in turn, as for Q, K and V.

    The weights are copied as by cat(), with no value changed. A missing bias counts as zeros, and of
    calibrated input scales the largest is kept, so that nothing more is clipped.
    """
    linears = _checked(layers)
    weights = [layer.quantized.plain() for layer in linears]
    first = weights[0]
    for i, weight in enumerate(weights):
        if difference := _difference(weight, first):
            raise ValueError(f"layers[{i}]: cannot be joined with layers[0], since {difference}")
    scales = [weight.input_scale.reshape(()) for weight in weights if weight.input_scale is not None]
    scale = torch.stack(scales).amax() if scales else None
    tensor = cat([weight.tensor for weight in weights])
    weight = QuantizedWeight(tensor, first.activations, scale, first.order)

    joined = nn.Linear(tensor.shape[1], tensor.shape[0], bias=False, device="meta")
    if given := [layer.bias for layer in linears if layer.bias is not None]:
        biases = [
            given[0].new_zeros(layer.quantized.shape[0]) if layer.bias is None else layer.bias.detach()
            for layer in linears
        ]
        joined.bias = nn.Parameter(torch.cat(biases), requires_grad=False)
    QuantizedLinear.install(joined, {"quantized": StoredWeight(weight, linears[0].quantized.dtype)})
    assert isinstance(joined, QuantizedLinear)
    return joined


def _checked(layers: Sequence[nn.Module]) -> list[QuantizedLinear]:
    if not isinstance(layers, Sequence | nn.ModuleList):
        raise TypeError(f"layers: has the type {type(layers).__name__}, but must be a list")
    if not layers:
        raise ValueError("layers: is empty")
    linears = []
    for i, layer in enumerate(layers):
        if not isinstance(layer, QuantizedLinear):
            raise TypeError(
                f"layers[{i}]: has the type {type(layer).__name__}, but must be a quantized linear layer"
            )
        linears.append(layer)
    return linears


def _difference(weight: QuantizedWeight, first: QuantizedWeight) -> str:
    """What keeps two weights from sharing one GEMM, or "" if nothing does."""
    for what, own, other in (
        ("device", weight.tensor.device, first.tensor.device),
        ("K", weight.tensor.shape[1], first.tensor.shape[1]),
        ("weights' format", weight.tensor.format, first.tensor.format),
        ("activations' format", weight.activations, first.activations),
    ):
        if own != other:
            return f"its {what} is {own} and not {other}"
    if (weight.input_scale is None) != (first.input_scale is None):
        return "only one of them has a calibrated input scale"
    if not _equal(weight.order, first.order):
        return "its act-order differs"
    if not _equal(weight.tensor.global_scale, first.tensor.global_scale):
        return "its nvfp4 global scale differs; join the plain weights, and then quantize them"
    return ""


def _equal(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    return a is b if a is None or b is None else torch.equal(a, b)
