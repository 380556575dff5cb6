"""A matrix and its transpose in FP8, from the same read."""

from collections.abc import Sequence
from typing import overload

import torch

from lowmm import _checks, _native
from lowmm._formats import DTYPES, INDICES, block_count, find_format
from lowmm._gradient import History, history
from lowmm._tensor import QuantizedTensor

GROUP_MULTIPLE = 128
_ROW_ALIGNMENT = 16  # bytes; the fastest GEMMs need it of elements and of scales


@overload
def quantize_transposed(
    source: torch.Tensor,
    format: str,
    transposed_format: str | None = None,
    *,
    group_sizes: torch.Tensor | None = None,
) -> tuple[QuantizedTensor, QuantizedTensor]: ...


@overload
def quantize_transposed(
    source: torch.Tensor, format: None, transposed_format: str, *, group_sizes: torch.Tensor | None = None
) -> tuple[None, QuantizedTensor]: ...


def quantize_transposed(
    source: torch.Tensor,
    format: str | None,
    transposed_format: str | None = None,
    *,
    group_sizes: torch.Tensor | None = None,
) -> tuple[QuantizedTensor | None, QuantizedTensor]:
    """quantize(source) and quantize(source.mT), for [M, K] or [B, M, K], in FP8 with FP32 scales.

    Args:
        format: of the first result. None leaves it out.
        transposed_format: of the second; by default `format`.
        group_sizes: [G] rows of each group, as `m_sizes`. The transpose, in fp8_group, then has zeros that
            pad each group to a multiple of 128. The rows of no group come next, and then zeros.
    """
    shape = tuple(_checks.tensor(source, "source").shape)
    _checks.rank(shape, "source", (2, 3), "[M, K] or [B, M, K]")
    columns = shape[-2]
    if group_sizes is not None:
        _checks.rank(_checks.tensor(group_sizes, "group_sizes", INDICES).shape, "group_sizes", (1,), "[G]")
        if columns > 0:  # as padded_group_rows() of C++
            blocks = block_count(columns, GROUP_MULTIPLE) + group_sizes.shape[0]
            columns = block_count(blocks, 4) * 4 * GROUP_MULTIPLE
    made_from = history(source)
    out = None if format is None else _empty(format, "format", shape, source, made_from)
    other = (transposed_format or format or "", "transposed_format")
    transposed = _empty(*other, (*shape[:-2], shape[-1], columns), source, made_from)
    first = ([], "") if out is None else (out._parts(), out.format)
    _native.call(
        _native.quantize_transposed, source, *first, transposed._parts(), transposed.format, group_sizes
    )
    return out, transposed


def _empty(
    format: str, name: str, shape: Sequence[int], like: torch.Tensor, made_from: History
) -> QuantizedTensor:
    spec = find_format(format, name)
    if spec.element not in ("e4m3", "e5m2") or spec.scale != "fp32":
        raise ValueError(f"{name}: is {format}, but must be FP8 with FP32 scales")
    data = _with_aligned_rows(shape, DTYPES[spec.element], like)
    blocks = spec.scale_shape(shape)
    if spec.block_k:
        scales = _with_aligned_rows(blocks, torch.float32, like)
    else:
        scales = like.new_empty(blocks, dtype=torch.float32)
    if like.numel() == 0:  # the library writes nothing then
        scales.zero_()
    return QuantizedTensor._of(format, shape, [data, scales], made_from)


def _with_aligned_rows(shape: Sequence[int], dtype: torch.dtype, like: torch.Tensor) -> torch.Tensor:
    multiple = _ROW_ALIGNMENT // dtype.itemsize
    pitch = block_count(shape[-1], multiple) * multiple
    return like.new_empty_strided(shape, (shape[-2] * pitch, pitch, 1)[-len(shape) :], dtype=dtype)
