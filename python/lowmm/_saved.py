"""The saved form of a QuantizedWeight: named tensors, which any format for tensors can hold.

docs/formats.md defines it. Whatever a release has written must open in every later one, so a change
needs a new version, and a reader for each older one.
"""

import json
from collections.abc import Mapping, Sequence

import torch

from lowmm._alignment import aligned
from lowmm._formats import find_format
from lowmm._tensor import PART_NAMES, QuantizedTensor
from lowmm._weight import QuantizedWeight

VERSION = 1
HEADER = "lowmm_header"
NAMES = (HEADER, *PART_NAMES, "input_scale", "order")
_MOST_HEADER_BYTES = 512


def serialize(weight: QuantizedWeight) -> dict[str, torch.Tensor]:
    tensor = weight.tensor
    header = {
        "version": VERSION,
        "format": tensor.format,
        "shape": tensor.shape,
        "activations": weight.activations,
    }
    parts = {
        HEADER: torch.tensor(list(json.dumps(header).encode()), dtype=torch.uint8, device="cpu"),
        **{name: getattr(tensor, name) for name in PART_NAMES},
        "input_scale": weight.input_scale,
        "order": weight.order,
    }
    return {name: part.contiguous() for name, part in parts.items() if part is not None}


def deserialize(tensors: Mapping[str, torch.Tensor], prefix: str) -> QuantizedWeight:
    """The weight whose tensors' names start with `prefix`. Raises ValueError, naming the one at fault."""
    header = _read_header(tensors[prefix + HEADER], prefix + HEADER)
    parts = {name: aligned(tensors[prefix + name]) if prefix + name in tensors else None for name in NAMES}
    try:
        data, scale, order = parts["data"], parts["input_scale"], parts["order"]
        if data is None:
            raise ValueError("data: is missing")
        format, shape, activations = header["format"], header["shape"], header["activations"]
        assert isinstance(format, str) and isinstance(shape, list) and isinstance(activations, str | None)
        tensor = QuantizedTensor(
            format, shape, data, parts["scales"], offsets=parts["offsets"], global_scale=parts["global_scale"]
        )
        if activations not in (None, "tf32"):
            find_format(str(activations), HEADER)
        if scale is not None and (scale.dtype != torch.float32 or scale.numel() != 1):
            raise ValueError("input_scale: must be one float32")
        if order is not None:
            _check_order(order, tensor)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{prefix}{error}") from None
    return QuantizedWeight(tensor, activations, scale, order)


def placeholder(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """What a state_dict holds under the name of a weight that is quantized: its dtype, and no elements.

    transformers and diffusers fill a missing weight with random numbers, but refuse one of the wrong shape.
    The other dimensions stay, because save_pretrained() splits and joins weights along them.
    """
    return torch.empty((*shape[:-1], 0), dtype=dtype, device="cpu")


def is_placeholder(shape: Sequence[int]) -> bool:
    return len(shape) > 1 and 0 in shape  # in any dimension, since save_pretrained() may transpose it


def _read_header(tensor: torch.Tensor, name: str) -> dict[str, object]:
    header = None
    if tensor.dtype == torch.uint8 and tensor.dim() == 1 and len(tensor) <= _MOST_HEADER_BYTES:
        try:
            header = json.loads(bytes(tensor.tolist()))
        except ValueError as error:
            raise ValueError(f"{name}: is not JSON: {error}") from None
    if not isinstance(header, dict) or "version" not in header:
        raise ValueError(f"{name}: is not a header that lowmm wrote")
    if header["version"] != VERSION:
        raise ValueError(f"{name}: has the version {header['version']}, but this lowmm reads up to {VERSION}")
    for key, kind in (("format", str), ("shape", list), ("activations", str | None)):
        if not isinstance(header.get(key, 0), kind):
            raise ValueError(f"{name}: has no usable {key}")
    if not all(isinstance(dim, int) for dim in header["shape"]):
        raise ValueError(f"{name}: has the shape {header['shape']}, which must hold whole numbers")
    return header


def _check_order(order: torch.Tensor, tensor: QuantizedTensor) -> None:
    shape = (*tensor.shape[:-2], tensor.shape[-1])
    columns = torch.arange(shape[-1], dtype=torch.int32, device=order.device)
    if order.dtype != torch.int32 or order.shape != shape or not (order.sort().values == columns).all():
        raise ValueError(f"order: must be int32 of the shape {list(shape)}, and hold each column once")
