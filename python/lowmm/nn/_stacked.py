"""Routed experts and a shared expert, packed as one batch for moe() and still known by their layers.

A shared expert that is n times as wide as the others is the batch's last n experts.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from lowmm._convert import dequantize
from lowmm._formats import FORMATS
from lowmm._grouped import grouped_gemm
from lowmm._packed import PackedTensor
from lowmm._tensor import QuantizedTensor, empty_parts
from lowmm._weight import QuantizedWeight
from lowmm.nn._joined import Part, Whole, form_of
from lowmm.nn._stored import StoredWeight


class Stack(Whole):
    """One projection of all the experts. Its first part is the routed ones.

    Attributes:
        shared: the number of experts that the other parts make.
        along_k: whether those experts divide a part's columns, and not its rows.
    """

    def __init__(self, parts: Sequence[StoredWeight], shared: int, along_k: bool) -> None:
        routed, n, k = parts[0].shape
        tensor = _empty(parts[0], (routed + shared, n, k))
        for index, part in enumerate(parts):
            for place, piece in _pairs(tensor, part._tensor(), index, shared, along_k):
                _copy(place, piece)
        super().__init__(QuantizedWeight(tensor, "tf32" if parts[0].tf32 else parts[0].activations), parts)
        self.shared, self.along_k = shared, along_k


class StackedPart(Part):
    joined: Stack

    @property
    def nbytes(self) -> int:
        return self.joined.nbytes * torch.Size(self.shape).numel() // torch.Size(self.joined.shape).numel()

    def _pairs(
        self, whole: QuantizedTensor, own: QuantizedTensor
    ) -> list[tuple[QuantizedTensor, QuantizedTensor]]:
        return _pairs(whole, own, self.index, self.joined.shared, self.joined.along_k)

    def _tensor(self) -> QuantizedTensor:
        own = _empty(self, self.shape)
        for place, piece in self._pairs(self.joined._tensor(), own):
            _copy(piece, place)
        return own

    def experts(self) -> PackedTensor:
        return self.joined.operand()

    def values(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        if self.index == 0:
            return dequantize(self.experts(), dtype or self.dtype)[: self.shape[0]]
        return dequantize(self._tensor(), dtype or self.dtype)

    def multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """A layer of the shared expert alone, as a grouped GEMM in which only its experts have rows."""
        stack, (n, k) = self.joined, self.shape
        shared, rows = stack.shared, x.reshape(-1, k)
        tokens = rows.shape[0]
        each = (
            rows.view(tokens, shared, k // shared).transpose(0, 1)
            if stack.along_k
            else rows.expand(shared, -1, -1)
        )
        sizes = (torch.arange(stack.shape[0], device=x.device) >= stack.shape[0] - shared) * tokens
        a = self.as_activations(each.flatten(0, 1).contiguous())
        y = grouped_gemm(a, stack.operand(), m_sizes=sizes, out_dtype=torch.float32, tf32=self.tf32)
        y = y.view(shared, tokens, stack.shape[1])
        y = (
            y.sum(0)
            if stack.along_k
            else y.narrow(2, (self.index - 1) * n // shared, n // shared).transpose(0, 1)
        )
        y = y.reshape(*x.shape[:-1], n)
        return (y if bias is None else y + bias).to(x.dtype, memory_format=torch.contiguous_format, copy=True)

    def overwrite(self, weight: QuantizedWeight) -> None:
        weight, whole = weight.to(self.device), self.joined.plain()
        if form_of(weight, self) != form_of(whole, self):
            self.separate()
            self.overwrite(weight)
            return
        for place, piece in self._pairs(whole.tensor, weight.tensor):
            _copy(place, piece)
        self.joined.overwrite(whole)


def stack(firsts: Sequence[StoredWeight], downs: Sequence[StoredWeight]) -> bool:
    """Packs each projection as one batch, if no value changes by it. Returns whether they are stacked.

    Each list has the routed experts' weights, and then those of the shared expert's layers.
    """
    if shared_experts_of(firsts, downs):
        return True
    unstack(*firsts, *downs)
    shared = _count(firsts, downs)
    if not shared:
        return False
    try:
        for parts, along_k in ((firsts, False), (downs, True)):
            for part in parts:
                part.separate()
            whole = Stack(parts, shared, along_k)
            for index, part in enumerate(parts):
                StackedPart.install(part, whole, index)
    except torch.OutOfMemoryError:  # for the copies on the way; the layers run as well without
        return False
    return True


def unstack(*parts: StoredWeight) -> None:
    for part in parts:
        if isinstance(part, StackedPart):
            part.separate()


def shared_experts_of(firsts: Sequence[Any], downs: Sequence[Any]) -> int:
    """How many experts the shared layers are in the routed ones' batches, or 0 if they are not there."""
    for parts in (firsts, downs):
        for index, part in enumerate(parts):
            if type(part) is not StackedPart or part.index != index or part.joined is not parts[0].joined:
                return 0
    return firsts[0].joined.shared  # type: ignore[no-any-return]


def _count(firsts: Sequence[StoredWeight], downs: Sequence[StoredWeight]) -> int:
    """The number of routed experts' widths that the shared one has, or 0 if it cannot join them."""
    routed, parts = firsts[0], [*firsts, *downs]
    if len(set(parts)) < len(parts) or any(part._source or part.device.type == "meta" for part in parts):
        return 0
    if any(part.input_scale is not None or part.order is not None for part in parts):
        return 0
    if len({_kind(part) for part in parts}) > 1:
        return 0
    weights, activations = FORMATS[routed._packing.format], FORMATS[routed.activations]
    # One scale for a whole tensor would have to serve the gate and the up layer, or all experts' rows.
    if any(spec.scaled and (spec.global_scale or not spec.block_rows) for spec in (weights, activations)):
        return 0
    _, hidden, inner = downs[0].shape
    shared = downs[1].shape[1] // inner
    shapes = [routed.shape[1:], *(part.shape for part in firsts[1:]), downs[1].shape]
    layers = len(firsts) - 1
    if shapes != [(layers * inner, hidden), *[(shared * inner, hidden)] * layers, (hidden, shared * inner)]:
        return 0
    splits_a_block = inner % (weights.block_rows or 1) or (shared > 1 and inner % (weights.block_k or 2))
    return 0 if splits_a_block else shared


def _kind(part: StoredWeight) -> tuple[object, ...]:
    return replace(part._packing, shape=(), layout=""), part.tf32, part.dtype, part.device


def _empty(like: StoredWeight, shape: tuple[int, ...]) -> QuantizedTensor:
    packing, device = like._packing, torch.empty(0, device=like.device)
    parts = empty_parts(FORMATS[packing.format], shape, device, packing.scale_dtype, packing.offset_dtype)
    return QuantizedTensor._of(packing.format, shape, parts)


def _pairs(
    whole: QuantizedTensor, own: QuantizedTensor, index: int, shared: int, along_k: bool
) -> list[tuple[QuantizedTensor, QuantizedTensor]]:
    """Views of the batch, each with the view of a part's tensor that has the same values."""
    routed = whole.shape[0] - shared
    if index == 0:
        return [(whole[:routed], own)]
    return [
        (whole[routed + expert].narrow(0, (index - 1) * piece.shape[0], piece.shape[0]), piece)
        for expert, piece in enumerate(own.chunk(shared, int(along_k)))
    ]


def _copy(target: QuantizedTensor, source: QuantizedTensor) -> None:
    for to, part in zip(target._parts(), source._parts(), strict=True):
        to.copy_(part)
