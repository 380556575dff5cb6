"""nn.Embedding, where it is tied to a quantized output head and reads that layer's packed weights."""

from typing import Any

import torch
from torch import nn

from lowmm import _saved
from lowmm._convert import dequantize_rows
from lowmm._weight import in_input_order
from lowmm.nn._layer import QuantizedLayer
from lowmm.nn._lazy_weight import LazyWeight
from lowmm.nn._stored import StoredWeight


class QuantizedEmbedding(QuantizedLayer):
    quantized: StoredWeight

    @classmethod
    def base_class(cls, layer: nn.Module) -> type[nn.Module] | None:
        return nn.Embedding if isinstance(layer, nn.Embedding) else None

    @classmethod
    def why_unsupported(cls, layer: nn.Module) -> str:
        return "" if layer.max_norm is None else "max_norm changes its weight at each call"

    @property
    def weight(self) -> torch.Tensor:
        return LazyWeight.of(self, self.quantized.shape)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        stored = self.quantized
        values = dequantize_rows(stored.operand(), input.to(stored.device), stored.dtype)
        return in_input_order(values.view(-1, values.shape[-1]), stored.order).view(values.shape)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """A model may have been saved with its head quantized, and its embedding plain."""
        given = state_dict.get(prefix + "weight")
        if given is None or _saved.is_placeholder(given.shape) or given.shape != self.quantized.shape:
            super()._load_from_state_dict(state_dict, prefix, *others)
        else:
            self.uninstall()
            self._load_from_state_dict(state_dict, prefix, *others)
