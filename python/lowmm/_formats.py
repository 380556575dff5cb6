"""The library's table of formats, and what follows from it for torch tensors."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from lowmm import _native

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
INDICES = (torch.int32, torch.int64)
CONV_RANK = 5

# torch's dtypes by the library's names for them. Four-bit elements lie two to a byte, and E8M0 is not in
# torch 2.10's stable ABI.
DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "int8": torch.int8,
    "int4": torch.uint8,
    "e2m1": torch.uint8,
    "e8m0": torch.uint8,
}
FLOAT_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


@dataclass(frozen=True)
class Format:
    name: str
    element: str
    block_rows: int  # 0 spans the whole dimension
    block_k: int
    scale: str  # "none" if unscaled; INT4 may also have 16-bit scales
    offset: bool
    global_scale: bool
    scaled: bool
    four_bit: bool

    @property
    def weight_only(self) -> bool:
        """Whether its name alone, as a model's kernel, leaves the activations unquantized."""
        return self.element == "int4" or (self.element == "int8" and self.block_k > 0)

    def data_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return (*shape[:-1], (shape[-1] + 1) // 2) if self.four_bit else tuple(shape)

    def scale_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        if len(shape) == CONV_RANK:
            return (block_count(shape[0], self.block_rows), 1, 1, 1, 1)
        return (*shape[:-2], block_count(shape[-2], self.block_rows), block_count(shape[-1], self.block_k))


def block_count(extent: int, block: int) -> int:
    return (extent + block - 1) // block if block else 1


def _parse(line: str) -> Format:
    name, element, rows, k, scale, offset, global_scale = line.split()
    traits = (offset == "1", global_scale == "1", scale != "none", element in ("int4", "e2m1"))
    return Format(name, element, int(rows), int(k), scale, *traits)


FORMATS = {entry.name: entry for entry in map(_parse, _native.format_lines)}


def formats() -> list[str]:
    """The names of all formats."""
    return list(FORMATS)


def find_format(name: str, argument: str = "format") -> Format:
    if not isinstance(name, str):
        raise TypeError(f"{argument}: has the type {type(name).__name__}, but must be the name of a format")
    if name not in FORMATS:
        raise ValueError(f'{argument}: "{name}" is not a format; the formats are {", ".join(FORMATS)}')
    return FORMATS[name]


def parse_kernel(kernel: str) -> tuple[str, str]:
    """The formats of the activations and of the weights, from "A:W" or from one name for both."""
    if not isinstance(kernel, str):
        raise TypeError(
            f'kernel: has the type {type(kernel).__name__}, but must be a name such as "bf16:int4_g128"'
        )
    if kernel == "tf32":
        return "fp32", "fp32"
    activations, colon, weights = kernel.partition(":")
    return find_format(activations, "kernel").name, find_format(weights if colon else kernel, "kernel").name


# The layout strings that python/bindings/layout.hpp parses.


def plain_layout(format: Format, k: int) -> str:
    return format.name + " odd" if format.four_bit and k % 2 else format.name


def packed_layout(
    format: Format,
    shape: Sequence[int],
    activations: str,
    device: torch.device,
    scale_dtype: torch.dtype | None,
    offset_dtype: torch.dtype | None,
) -> str:
    scales = FLOAT_NAMES[scale_dtype] if scale_dtype and format.scale == "fp32" else format.scale
    offsets = FLOAT_NAMES[offset_dtype] if offset_dtype is not None else "none"
    # operator.index() makes a traced dimension constant, as the string needs.
    dims = " ".join([str(operator.index(size)) for size in shape])
    return f"{format.name} packed {activations} {device.type} {scales} {offsets} {dims}"
