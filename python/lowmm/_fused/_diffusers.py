"""diffusers' own joining of an attention's projections, which would make a plain layer of quantized ones."""

import contextlib
from typing import Any

from torch import nn

from lowmm._join_layers import cat_layers
from lowmm._weight import QuantizedWeight
from lowmm.nn import QuantizedLinear, StoredWeight
from lowmm.nn._rounding import rounded

_SOURCES = {
    "to_qkv": ("to_q", "to_k", "to_v"),
    "to_kv": ("to_k", "to_v"),
    "to_added_qkv": ("add_q_proj", "add_k_proj", "add_v_proj"),
    "to_added_kv": ("add_k_proj", "add_v_proj"),
}


def fuse_projections(self: Any, *args: Any, **kwargs: Any) -> None:
    self._original_class.fuse_projections(self, *args, **kwargs)
    for name, sources in _SOURCES.items():
        made, layers = self._modules.get(name), [self._modules.get(source) for source in sources]
        if type(made) is nn.Linear and all(isinstance(layer, QuantizedLinear) for layer in layers):
            stored = _joined(layers, made)
            if stored is not None:
                QuantizedLinear.install(made, {"quantized": stored})


def _joined(layers: list[Any], made: nn.Linear) -> StoredWeight | None:
    with contextlib.suppress(TypeError, ValueError):
        return cat_layers(layers).quantized
    first = layers[0].quantized
    if any(layer.quantized.kernel != first.kernel for layer in layers):
        return None
    # nvfp4's global scales differ, so the values are rounded again.
    tensor = rounded(made.weight.detach(), first._packing.format, first._packing.scale_dtype)
    return StoredWeight(QuantizedWeight(tensor, first.activations), first.dtype)
