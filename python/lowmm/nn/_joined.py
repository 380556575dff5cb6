"""The weights of several layers that read one input, packed as one matrix and still known by their layers.

A GPU's packed order has no views of rows. So each layer's StoredWeight becomes a JoinedPart, whose child
`joined` they all share, and which loads, saves and multiplies as it did before.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from lowmm._formats import FORMATS
from lowmm._join import cat
from lowmm._linear import linear
from lowmm._packed import PackedTensor, pack
from lowmm._tensor import QuantizedTensor
from lowmm._weight import QuantizedWeight
from lowmm.nn._stored import NOT_DIRECT, StoredWeight


class Whole(StoredWeight):
    """The bytes of several Parts.

    Attributes:
        usable: whether one plain GEMM gives the parts' results.
    """

    def __init__(self, weight: QuantizedWeight, parts: Sequence[StoredWeight]) -> None:
        super().__init__(weight, parts[0].dtype)
        self.usable = False
        self._parts = [weakref.ref(part) for part in parts]

    def parts(self) -> list["Part"]:
        return [part for reference in self._parts if isinstance(part := reference(), Part)]

    def _save_to_state_dict(self, *arguments: Any) -> None:
        """The parts save their rows."""

    def _load_from_state_dict(self, *arguments: Any) -> None:
        """The parts load their rows."""


class Part(StoredWeight):
    """A layer's weights, whose bytes are in a Whole."""

    joined: Whole
    index: int

    @classmethod
    def install(cls, part: StoredWeight, whole: Whole, index: int) -> None:
        part.__class__, part._direct = cls, NOT_DIRECT
        part.joined, part.index, part.packed = whole, index, part.packed.new_empty(0)

    @property
    def device(self) -> torch.device:
        return self.joined.device

    def operand(self) -> PackedTensor:
        return pack(self._tensor(), self.activations)

    def multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """What linear() gives, without packing this part anew."""
        raise NotImplementedError

    def _is_elsewhere(self) -> bool:
        return True

    def separate(self) -> None:
        for part in self.joined.parts():
            weight = part.plain()
            del part.joined, part.index
            part._buffers.pop("global_scale", None)
            part.__class__ = StoredWeight  # type: ignore[assignment]
            part._keep(weight)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_old_forward":  # accelerate is about to place this layer by itself
            self.separate()
        StoredWeight.__setattr__(self, name, value)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> StoredWeight:
        self.joined._apply(fn)
        return super()._apply(fn)


class Joined(Whole):
    """All the parts' rows. It is not `usable` while they load, one by one, and their scales differ.

    Attributes:
        sizes: the rows of each part.
    """

    def __init__(self, weight: QuantizedWeight, parts: Sequence[StoredWeight]) -> None:
        super().__init__(weight, parts)
        self.sizes = tuple(part.shape[0] for part in parts)
        self.usable = True


class JoinedPart(Part):
    joined: Joined
    global_scale: torch.Tensor | None

    @property
    def nbytes(self) -> int:
        return self.joined.nbytes * self.shape[0] // self.joined.shape[0]

    def _tensor(self) -> QuantizedTensor:
        rows = self.joined._tensor().split(self.joined.sizes)[self.index]
        format, parts = self._packing.format, rows._parts()
        if rows.format != format:  # cat() has repeated the tensor's scale for each row
            parts[1] = parts[1][:1]
        if self.global_scale is not None:
            parts[-1] = self.global_scale
        return QuantizedTensor._of(format, self.shape, parts).clone()

    def multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """This layer alone. Multiplying by all rows costs less than packing some of them."""
        joined = self.joined
        if not joined.usable:
            return linear(x, self, bias)
        start, rows = sum(joined.sizes[: self.index]), self.shape[0]
        if bias is not None:
            bias = torch.nn.functional.pad(bias, (start, joined.shape[0] - start - rows))
        return linear(x, joined, bias).narrow(-1, start, rows).clone(memory_format=torch.contiguous_format)

    def overwrite(self, weight: QuantizedWeight) -> None:
        joined, weight = self.joined, weight.to(self.device)
        if form_of(weight, self) != form_of(self.plain(), self):
            self.separate()
            self.overwrite(weight)
            return
        tensors = joined._tensor().split(joined.sizes)
        tensors[self.index] = weight.tensor
        for tensor in tensors:
            tensor.global_scale = weight.tensor.global_scale
        joined.overwrite(replace(weight, tensor=cat(tensors)))
        buffers = dict(self._buffers)
        self._buffers.update(_shared_values(weight))
        self._restore_addresses(buffers)
        joined.usable = all(
            equal(part._buffers[name], self._buffers[name]) for part in joined.parts() for name in buffers
        )


def join(parts: Sequence[StoredWeight]) -> bool:
    """Packs the weights as one matrix, unless that would change a result. Returns whether they are joined."""
    if isinstance(parts[0], JoinedPart) and parts[0].joined.parts() == list(parts):
        return True
    for part in parts:
        part.separate()
    if len(set(parts)) < len(parts) or any(part.packed.is_meta or part._is_elsewhere() for part in parts):
        return False
    weights = [part.plain() for part in parts]
    first = weights[0]
    block = FORMATS[first.tensor.format].block_rows or 1
    for part, weight in zip(parts, weights, strict=True):
        alike = form_of(weight, part) == form_of(first, parts[0]) and not difference_of(weight, first)
        ends_in_a_block = part.shape[0] % block and part is not parts[-1]
        if not alike or not equal(weight.input_scale, first.input_scale) or ends_in_a_block:
            return False
    joined = Joined(replace(first, tensor=cat([weight.tensor for weight in weights])), parts)
    for index, (part, weight) in enumerate(zip(parts, weights, strict=True)):
        JoinedPart.install(part, joined, index)
        scale = weight.tensor.global_scale
        part.register_buffer("global_scale", scale, persistent=scale is None)
    return True


def joined_of(parts: Sequence[Any]) -> Joined | None:
    """The matrix of just these weights in this order, if one GEMM by it gives their results."""
    joined = parts[0]._modules.get("joined")
    if joined is None or not joined.usable or len(joined.sizes) != len(parts):
        return None
    for index, part in enumerate(parts):
        if part._modules.get("joined") is not joined or part.index != index:
            return None
    return joined  # type: ignore[no-any-return]


def _shared_values(weight: QuantizedWeight) -> dict[str, torch.Tensor | None]:
    """Copies of what a GEMM has once, and so must be equal among the parts."""
    values = {
        "input_scale": weight.input_scale,
        "order": weight.order,
        "global_scale": weight.tensor.global_scale,
    }
    return {name: None if value is None else value.clone() for name, value in values.items()}


def form_of(weight: QuantizedWeight, stored: StoredWeight) -> tuple[object, ...]:
    types = [part.dtype for part in weight.tensor._parts()]
    has = (weight.input_scale is None, weight.order is None)
    return weight.tensor.format, weight.activations, stored.dtype, types, has


def difference_of(weight: QuantizedWeight, first: QuantizedWeight) -> str:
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
    if not equal(weight.order, first.order):
        return "its act-order differs"
    if not equal(weight.tensor.global_scale, first.tensor.global_scale):
        return "its nvfp4 global scale differs; join the plain weights, and then quantize them"
    return ""


def equal(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    return a is b if a is None or b is None else torch.equal(a.flatten(), b.flatten())
