"""Layers that share one StoredWeight, as a head and its embedding do. A file holds such weights once."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from lowmm import _saved
from lowmm.nn import QuantizedEmbedding, StoredWeight

WEIGHT_KEYS = ("weight", *(f"quantized.{part}" for part in _saved.NAMES))  # of such a layer's state_dict


def tied_layers(modules: Mapping[str, nn.Module]) -> list[list[str]]:
    """The names of each set of layers that share an embedding's weights, plain or quantized.

    Embeddings come first.
    """
    groups = defaultdict(list)
    for kind in (nn.Embedding, nn.Linear):
        for name, layer in modules.items():
            if isinstance(layer, kind):
                weight = layer._modules.get("quantized", layer._parameters.get("weight"))
                if weight is not None and (kind is nn.Embedding or id(weight) in groups):
                    groups[id(weight)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def repeats_of(model: nn.Module) -> dict[str, str]:
    """The layers that a file can leave out, each with the quantized embedding whose weights it shares."""
    modules = dict(model.named_modules(remove_duplicate=False))
    return {
        name: first
        for first, *others in tied_layers(modules)
        if isinstance(modules[first], QuantizedEmbedding)
        for name in others
    }


def share_embeddings(model: nn.Module) -> None:
    """Gives each layer that was loaded with a quantized embedding's very bytes that embedding's copy."""
    layers: list[Any] = [
        layer
        for layer in model.modules()
        if isinstance(layer, nn.Embedding | nn.Linear) and "quantized" in layer._modules
    ]
    for embedding in [layer for layer in layers if isinstance(layer, QuantizedEmbedding)]:
        stored = embedding.quantized
        for layer in layers:
            if layer.quantized is not stored and _is_copy(layer.quantized, stored):
                layer.quantized = stored


def _is_copy(a: StoredWeight, b: StoredWeight) -> bool:
    if a._is_elsewhere() or b._is_elsewhere() or a.device != b.device or a.packed.is_meta:
        return False
    if (a._packing, a.dtype) != (b._packing, b.dtype):
        return False
    first, second = (_saved.serialize(stored.plain()) for stored in (a, b))
    return first.keys() == second.keys() and all(
        part.flatten().view(torch.uint8).equal(second[name].flatten().view(torch.uint8))
        for name, part in first.items()
    )
