"""What StoredWeight needs when accelerate or diffusers moves weights between calls."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from lowmm import _saved
from lowmm._formats import CONV_RANK, FORMATS
from lowmm._packed import Packing
from lowmm._tensor import QuantizedTensor, empty_parts
from lowmm._weight import QuantizedWeight

Source = Callable[[], QuantizedWeight]

_PACKED_ALIGNMENT = 16  # bytes, of each part


def offloading_hook(hook: Any) -> Any:
    """Of a module's `_hf_hook`, the part that keeps its state_dict on the CPU or on disk, if any."""
    return next((each for each in getattr(hook, "hooks", [hook]) if getattr(each, "offload", False)), None)


def source_of(tensors: Mapping[str, torch.Tensor], prefix: str = "") -> Source:
    """Reads a weight from an offloaded state_dict, which may load a tensor each time that it is asked."""

    def read() -> QuantizedWeight:
        found = {name: part for name in _saved.NAMES if (part := tensors.get(prefix + name)) is not None}
        return _saved.deserialize(found, "")

    return read


def parts_in(data: torch.Tensor, packing: Packing) -> QuantizedTensor:
    """Views of bytes that were packed for the CPU, where the parts lie dense, one after another."""
    meta = torch.empty(0, device="meta")
    likes = empty_parts(
        FORMATS[packing.format], packing.shape, meta, packing.scale_dtype, packing.offset_dtype
    )
    parts, start = [], 0
    for like in likes:
        parts.append(data[start : start + like.nbytes].view(like.dtype).view(like.shape))
        start += math.ceil(like.nbytes / _PACKED_ALIGNMENT) * _PACKED_ALIGNMENT
    if len(packing.shape) == CONV_RANK:  # a filter's channels come last
        filters, channels, *taps = packing.shape
        parts[0] = parts[0].view(filters, *taps, channels).movedim(-1, 1)
    return QuantizedTensor._of(packing.format, packing.shape, parts)
