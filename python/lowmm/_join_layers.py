"""Joining quantized linear layers that read the same input."""

from collections.abc import Sequence

import torch
from torch import nn

from lowmm._join import cat
from lowmm._weight import QuantizedWeight
from lowmm.nn import QuantizedLinear, StoredWeight
from lowmm.nn._joined import difference_of


def cat_layers(layers: Sequence[nn.Module]) -> QuantizedLinear:
    """One quantized nn.Linear whose outputs are those of the layers in turn, as for Q, K and V.

    The weights are copied as by cat(), with no value changed. A missing bias counts as zeros, and of
    calibrated input scales the largest is kept, so that nothing more is clipped.
    """
    linears = _checked(layers)
    weight = cat_weights([layer.quantized.plain() for layer in linears])
    tensor = weight.tensor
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


def cat_weights(weights: Sequence[QuantizedWeight]) -> QuantizedWeight:
    first = weights[0]
    for i, weight in enumerate(weights):
        if difference := difference_of(weight, first):
            raise ValueError(f"layers[{i}]: cannot be joined with layers[0], since {difference}")
    scales = [weight.input_scale.reshape(()) for weight in weights if weight.input_scale is not None]
    scale = torch.stack(scales).amax() if scales else None
    return QuantizedWeight(cat([weight.tensor for weight in weights]), first.activations, scale, first.order)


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
