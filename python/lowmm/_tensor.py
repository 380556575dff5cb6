"""QuantizedTensor: elements and scales in the plain layouts of docs/formats.md."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch

from lowmm import _checks
from lowmm._formats import CONV_RANK, DTYPES, FORMATS, Format, block_count, find_format
from lowmm._gradient import History, history

PART_NAMES = ("data", "scales", "offsets", "global_scale")

# Other dtypes under which the same bytes come, by the library's name for them.
_ALIASES = {
    "e2m1": (torch.float4_e2m1fn_x2,),
    "e8m0": (torch.float8_e8m0fnu,),
    "e4m3": (torch.uint8,),
    "e5m2": (torch.uint8,),
}


class QuantizedTensor:
    """A matrix [rows, K] in a low-precision format, with any batch dimensions in front.

    value = element x the scale of its block (x the global scale) (+ the offset of its block)

    Each matrix of a batch has scales of its own. A 5-D tensor is a convolution's input or filter instead,
    whose rows are its first dimension.

    Attributes:
        data: the elements. Four-bit ones lie two to a byte, [..., rows, ceil(K / 2)].
        scales: [..., row blocks, K blocks]; None for fp32, bf16 and fp16.
        offsets: shaped as the scales; only for int4z_*.
        global_scale: one value for each matrix; only for nvfp4.
    """

    format: str
    shape: tuple[int, ...]
    data: torch.Tensor
    scales: torch.Tensor | None
    offsets: torch.Tensor | None
    global_scale: torch.Tensor | None
    _history: History = ()

    def __init__(
        self,
        format: str,
        shape: Sequence[int],
        data: torch.Tensor,
        scales: torch.Tensor | None = None,
        *,
        offsets: torch.Tensor | None = None,
        global_scale: torch.Tensor | None = None,
    ) -> None:
        """Takes existing parts, and shares their memory wherever the kernels can read it as it lies."""
        spec = find_format(format)
        self.format = format
        self._history = history(data, scales, offsets, global_scale)
        if not isinstance(shape, Iterable):
            raise TypeError(f"shape: is {shape!r}, but must list the dimensions")
        self.shape = shape = check_shape(spec, [_checks.whole(size, "shape") for size in shape], "shape")
        self.data = _as_type(data, "data", spec.element)
        if tuple(data.shape) != spec.data_shape(self.shape):
            raise ValueError(
                f"data: has the shape {list(data.shape)}, but {format} of the shape {list(shape)} needs "
                f"{list(spec.data_shape(self.shape))}"
            )
        if spec.four_bit and data.stride(-1) != 1:
            self.data = self.data.contiguous()

        given = {"scales": scales, "offsets": offsets, "global_scale": global_scale}
        for (name, part), needed in zip(
            given.items(), (spec.scaled, spec.offset, spec.global_scale), strict=True
        ):
            if (part is not None) != needed:
                state = f"left out, but {format} needs it" if needed else f"given, but {format} has none"
                raise ValueError(f"{name}: is {state}")
            if isinstance(part, torch.Tensor) and part.device != data.device:
                raise ValueError(f"{name}: is on {part.device}, but data is on {data.device}")

        self.scales = self.offsets = self.global_scale = None
        if scales is not None:
            if spec.scale == "fp32":
                scales = _checks.tensor(scales, "scales")
                scales = scales if spec.element == "int4" else scales.float()
            else:
                scales = _as_type(scales, "scales", spec.scale)
            self.scales = _as_blocks(scales, "scales", spec, self.shape)
            if offsets is not None:
                offsets = _checks.tensor(offsets, "offsets", (scales.dtype, torch.float32))
                self.offsets = _as_blocks(offsets, "offsets", spec, self.shape)
        if global_scale is not None:
            self.global_scale = _for_each_matrix(
                _checks.tensor(global_scale, "global_scale").float(), self.shape
            )

    @staticmethod
    def _of(
        format: str, shape: Sequence[int], parts: Sequence[torch.Tensor], made_from: History = ()
    ) -> "QuantizedTensor":
        """From parts that are known to be right, in the order of `_parts`."""
        spec = FORMATS[format]
        self = object.__new__(QuantizedTensor)
        self.format = format
        self.shape = tuple(shape)
        self.data = parts[0]
        self.scales = parts[1] if spec.scaled else None
        self.offsets = parts[2] if spec.offset else None
        self.global_scale = parts[-1] if spec.global_scale else None
        self._history = made_from
        return self

    def _derived(self, format: str, shape: Sequence[int], parts: Sequence[torch.Tensor]) -> "QuantizedTensor":
        """From parts that hold some or all of this tensor's values."""
        return QuantizedTensor._of(format, shape, parts, history(self))

    def __getstate__(self) -> dict[str, object]:
        """As for torch's tensors, autograd's graph is not pickled."""
        return {name: value for name, value in vars(self).items() if name != "_history"}

    def _parts(self) -> list[torch.Tensor]:
        return [
            part for part in (self.data, self.scales, self.offsets, self.global_scale) if part is not None
        ]

    def _map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "QuantizedTensor":
        return self._derived(self.format, self.shape, [change(part) for part in self._parts()])

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return sum(part.numel() * part.element_size() for part in self._parts())

    def __repr__(self) -> str:
        return f"QuantizedTensor({self.format}, {list(self.shape)}, {self.device})"

    def to(self, device: torch.device | str | int) -> "QuantizedTensor":
        """The same bits on another device."""
        target = _checks.device(device)
        return self._map(lambda part: part.to(target))

    def clone(self) -> "QuantizedTensor":
        """A dense copy, which holds on to no more memory than it needs."""
        return self._map(lambda part: part.clone(memory_format=torch.contiguous_format))

    def __getitem__(self, index: int | slice) -> "QuantizedTensor":
        """One matrix of a batch, or a range along the first dimension."""
        if isinstance(index, slice):
            start, stop, step = index.indices(self.shape[0])
            if step != 1:
                raise ValueError(f"index: has the step {step}, but only 1 is allowed")
            return self.narrow(0, start, max(stop - start, 0))
        if isinstance(index, tuple):
            raise TypeError("index: is a tuple, but may index only dimension 0; narrow() cuts the others")
        if self.ndim in (2, CONV_RANK):
            raise TypeError("index: picks a matrix of a batch, but this is no batch; use a slice")
        position = _checks.whole(index, "index")
        return self._derived(self.format, self.shape[1:], [part[position] for part in self._parts()])

    def narrow(self, dim: int, start: int, length: int) -> "QuantizedTensor":
        """A range of one dimension, as a view. Along K it must start where a block does.

        A range of fp8_block rows that starts inside a block comes back as fp8_group, with the same values.
        """
        dim, start, length = self._dim(dim), _checks.whole(start, "start"), _checks.whole(length, "length")
        if start < 0 or length < 0 or start + length > self.shape[dim]:
            raise ValueError(f"start: {start} and the length {length} do not lie within {self.shape[dim]}")
        spec = FORMATS[self.format]
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        if self.ndim == CONV_RANK:
            block = spec.block_rows if dim == 0 else 0
        elif dim < self.ndim - 2:
            return self._derived(self.format, shape, [p.narrow(dim, start, length) for p in self._parts()])
        else:
            block = spec.block_rows if dim == self.ndim - 2 else spec.block_k

        in_nibbles = spec.four_bit and dim == self.ndim - 1
        step = block or (2 if in_nibbles else 1)
        if start % step and dim == self.ndim - 2:
            return self._with_row_scales().narrow(dim, start, length)
        if start % step:
            raise ValueError(
                f"start: is {start}, but {self.format} splits along K only at multiples of {step}"
            )
        parts = self._parts()
        parts[0] = (
            self.data.narrow(dim, start // 2, (length + 1) // 2)
            if in_nibbles
            else self.data.narrow(dim, start, length)
        )
        if block:
            for i in range(1, 3 if spec.offset else 2):
                parts[i] = parts[i].narrow(dim, start // block, block_count(length, block))
        return self._derived(self.format, shape, parts)

    def split(self, sizes: int | Sequence[int], dim: int = 0) -> list["QuantizedTensor"]:
        """As torch.split: pieces of one size, the last maybe shorter, or of the sizes listed."""
        extent = self.shape[self._dim(dim)]
        if not isinstance(sizes, Iterable):
            if _checks.whole(sizes, "sizes") < 1:
                raise ValueError(f"sizes: is {sizes}, but must be positive")
            sizes = [min(sizes, extent - start) for start in range(0, extent, sizes)]
        sizes = [_checks.whole(size, "sizes") for size in sizes]
        if sum(sizes) != extent:
            raise ValueError(f"sizes: sum to {sum(sizes)}, but the dimension has {extent}")
        return [self.narrow(dim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]

    def chunk(self, chunks: int, dim: int = 0) -> list["QuantizedTensor"]:
        """That many pieces of equal size, as for the ranks of a tensor-parallel layer."""
        extent = self.shape[self._dim(dim)]
        if _checks.whole(chunks, "chunks") < 1 or extent % chunks:
            raise ValueError(f"chunks: is {chunks}, but must divide {extent}; split() takes uneven sizes")
        return self.split([extent // chunks] * chunks, dim)

    def _dim(self, dim: int) -> int:
        dim = _checks.whole(dim, "dim")
        if not -self.ndim <= dim < self.ndim:
            raise ValueError(f"dim: is {dim}, but the shape is {list(self.shape)}")
        return dim % self.ndim

    def _with_row_scales(self) -> "QuantizedTensor":
        """The same values, in the format that gives each row scales of its own."""
        spec = FORMATS[self.format]
        if self.scales is None or spec.block_rows == 1:
            return self
        name = "fp8_group" if spec.block_rows else self.format.replace("_tensor", "_row")
        blocks = FORMATS[name].scale_shape(self.shape)
        scales = self.scales
        if spec.block_rows:
            scales = scales.repeat_interleave(spec.block_rows, -2)[..., : blocks[-2], :]
        return self._derived(name, self.shape, [self.data, scales.expand(blocks).contiguous()])

    def _as_rows(self) -> "QuantizedTensor | None":
        """As one matrix, unless rows share scales that differ between the matrices."""
        spec = FORMATS[self.format]
        if self.ndim == 2:
            return self
        if spec.scaled and (spec.block_rows > 1 or self.ndim == CONV_RANK):
            return None
        parts, batch = self._parts(), self.shape[:-2]
        shared = _matrix_wide_parts(spec, len(parts))
        if any(not _repeats(parts[i], batch) for i in shared):
            return None
        rows = [
            part[(0,) * len(batch)] if i in shared else part.flatten(0, -2) for i, part in enumerate(parts)
        ]
        return self._derived(self.format, (math.prod(self.shape[:-1]), self.shape[-1]), rows)

    def _from_rows(self, shape: Sequence[int]) -> "QuantizedTensor":
        """The inverse of _as_rows(), as a view."""
        if len(shape) == 2:
            return self
        parts = self._parts()
        shared = _matrix_wide_parts(FORMATS[self.format], len(parts))
        batched = [
            part.expand((*shape[:-2], *part.shape)) if i in shared else part.unflatten(0, shape[:-1])
            for i, part in enumerate(parts)
        ]
        return self._derived(self.format, shape, batched)

    def _as_batch(self) -> "QuantizedTensor":
        """With its two batch dimensions flattened, since the library takes only one."""
        if self.ndim != 4:
            return self
        shape = (self.shape[0] * self.shape[1], *self.shape[2:])
        return self._derived(self.format, shape, [part.flatten(0, 1) for part in self._parts()])


def _matrix_wide_parts(spec: Format, count: int) -> range:
    """The indices of those parts that hold one value for each matrix."""
    first = 1 if spec.block_rows == 0 else count - 1 if spec.global_scale else count
    return range(first, count)


def _repeats(part: torch.Tensor, batch: Sequence[int]) -> bool:
    """Whether all matrices of a batch have the part in the same memory."""
    return all(size == 1 or (size > 1 and part.stride(dim) == 0) for dim, size in enumerate(batch))


def empty_parts(
    spec: Format,
    shape: Sequence[int],
    like: torch.Tensor,
    scale_dtype: torch.dtype | None,
    offset_dtype: torch.dtype | None,
) -> list[torch.Tensor]:
    parts = [like.new_empty(spec.data_shape(shape), dtype=DTYPES[spec.element])]
    if spec.scaled:
        parts.append(like.new_empty(spec.scale_shape(shape), dtype=scale_dtype))
    if spec.offset:
        parts.append(like.new_empty(spec.scale_shape(shape), dtype=offset_dtype))
    if spec.global_scale:
        parts.append(like.new_empty(shape[:-2], dtype=torch.float32))
    return parts


def check_shape(spec: Format, shape: Sequence[int], name: str) -> tuple[int, ...]:
    _checks.rank(shape, name, (2, 3, 4, CONV_RANK), "[rows, K] with up to two batch dimensions, or 5-D")
    if min(shape) < 0:
        raise ValueError(f"{name}: has the shape {list(shape)}, but no dimension may be negative")
    if len(shape) == CONV_RANK and spec.scaled and spec.name not in ("fp8_tensor", "fp8_row"):
        raise ValueError(
            f"{name}: is a convolution's 5-D tensor, which takes fp8_tensor or fp8_row, not {spec.name}"
        )
    return tuple(shape)


def _as_type(part: torch.Tensor, name: str, type_name: str) -> torch.Tensor:
    dtype = DTYPES[type_name]
    part = _checks.tensor(part, name, (dtype, *_ALIASES.get(type_name, ())))
    return (part.detach() if dtype.is_floating_point else part) if part.dtype == dtype else part.view(dtype)


def _as_blocks(part: torch.Tensor, name: str, spec: Format, shape: Sequence[int]) -> torch.Tensor:
    """Scales or offsets in their full shape. Outer dimensions of size 1, and the batch, may be left out."""
    full = spec.scale_shape(shape)
    given = tuple(part.shape)
    for dims in (full, (1,) * (len(full) - 2) + full[-2:]) if len(shape) < CONV_RANK else (full,):
        for first in range(len(dims) + 1):
            for last in range(len(dims), first - 1, -1):
                if given == dims[first:last] and math.prod(given) == math.prod(dims):
                    return part.detach().reshape(dims).expand(full)
    raise ValueError(
        f"{name}: has the shape {list(given)}, but {spec.name} of the shape {list(shape)} needs {list(full)}"
    )


def _for_each_matrix(global_scale: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    batch = tuple(shape[:-2])
    if global_scale.numel() == 1:
        return global_scale.detach().reshape(()).expand(batch)
    if tuple(global_scale.shape) != batch:
        raise ValueError(
            f"global_scale: has the shape {list(global_scale.shape)}, but must be one value or {list(batch)}"
        )
    return global_scale.detach()
