"""Weights in the order that the kernels of their device read fastest."""

from dataclasses import dataclass

import torch

from lowmm import _checks, _native
from lowmm._formats import CONV_RANK, FLOAT_NAMES, FORMATS, find_format, packed_layout, plain_layout
from lowmm._gradient import History, history
from lowmm._tensor import QuantizedTensor, empty_parts


@dataclass(frozen=True)
class Packing:
    """The metadata of packed weights."""

    format: str
    shape: tuple[int, ...]
    activations: str
    scale_dtype: torch.dtype | None
    offset_dtype: torch.dtype | None
    layout: str


class PackedTensor:
    """What pack() returns. Its bytes suit one kind of device and one version of lowmm, so save `unpack()`."""

    def __init__(self, data: torch.Tensor, packing: Packing, made_from: History = ()) -> None:
        self.data = data
        self.format = packing.format
        self.shape = packing.shape
        self.activations = packing.activations
        self._packing = packing
        self._history = made_from

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.data.numel()

    def __repr__(self) -> str:
        return f"PackedTensor({self.activations}:{self.format}, {list(self.shape)}, {self.device})"

    def __reduce__(self) -> tuple[object, ...]:
        return pack, (self.unpack(), self.activations)

    def unpack(self) -> QuantizedTensor:
        """The weights as they were before pack(), bit for bit."""
        spec, packing = FORMATS[self.format], self._packing
        parts = empty_parts(spec, self.shape, self.data, packing.scale_dtype, packing.offset_dtype)
        _native.call(_native.unpack, [self.data], packing.layout, parts, plain_layout(spec, self.shape[-1]))
        return QuantizedTensor._of(self.format, self.shape, parts, history(self))

    def to(self, device: torch.device | str | int) -> "PackedTensor":
        """The same weights on another device, packed again if it is of another kind."""
        target = _checks.device(device)
        if target.type != self.device.type:
            return pack(self.unpack().to(target), self.activations)
        return PackedTensor(self.data.to(target), self._packing, history(self))


Operand = torch.Tensor | QuantizedTensor | PackedTensor


def operand(
    value: object, name: str, others: str = "a QuantizedTensor or a PackedTensor"
) -> tuple[list[torch.Tensor], str]:
    """An operand's tensors and layout string, as the operators take them.

    `others` is for the error, and names what the argument may be besides a plain tensor.
    """
    if isinstance(value, PackedTensor):
        return [value.data], value._packing.layout
    if isinstance(value, QuantizedTensor):
        return value._parts(), plain_layout(FORMATS[value.format], value.shape[-1])
    if isinstance(value, torch.Tensor) and value.dtype in FLOAT_NAMES:
        return [value], FLOAT_NAMES[value.dtype]
    kind = (
        f"has the dtype {value.dtype}"
        if isinstance(value, torch.Tensor)
        else f"has the type {type(value).__name__}"
    )
    raise TypeError(f"{name}: {kind}, but must be a tensor of float32, bfloat16 or float16, or {others}")


def input_operand(value: torch.Tensor | QuantizedTensor, name: str) -> tuple[list[torch.Tensor], str]:
    if type(value) is torch.Tensor and value.dtype in FLOAT_NAMES:
        return [value], FLOAT_NAMES[value.dtype]
    if isinstance(value, PackedTensor):
        raise ValueError(f"{name}: is packed, which only weights may be")
    return operand(value, name, "a QuantizedTensor")


def pack(weights: Operand, activations: str) -> PackedTensor:
    """A copy of weights [N, K] or [E, N, K], ordered for GEMMs with activations of that format.

    No value changes, and the one copy serves every number of rows.

    A 5-D tensor is a filter for conv3d, whose activations may also be "fp4". For "fp4" it becomes BF16,
    and so does an FP32 one for "bf16".
    """
    if isinstance(weights, PackedTensor):
        weights = weights.unpack()
    parts, layout = operand(weights, "weights")
    shape = tuple(weights.shape)
    _checks.rank(shape, "weights", (2, 3, CONV_RANK), "[N, K], [E, N, K] or a 5-D filter")
    for_fp4 = len(shape) == CONV_RANK and activations == "fp4"
    if not for_fp4:
        find_format(activations, "activations")
    if len(shape) == CONV_RANK and (layout, activations) in (
        ("fp32", "bf16"),
        ("fp32", "fp4"),
        ("fp16", "fp4"),
    ):
        parts, layout = [parts[0].bfloat16()], "bf16"

    spec = FORMATS[layout.partition(" ")[0]]
    scale_dtype = parts[1].dtype if spec.scaled else None
    offset_dtype = parts[2].dtype if spec.offset else None
    out_layout = packed_layout(spec, shape, activations, weights.device, scale_dtype, offset_dtype)
    data = _native.call(_native.pack, parts, layout, out_layout)
    packing = Packing(spec.name, shape, activations, scale_dtype, offset_dtype, out_layout)
    return PackedTensor(data, packing, history(weights))
