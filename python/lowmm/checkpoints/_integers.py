"""From the packed integers, zero points and groups of GPTQ, AWQ and compressed-tensors to lowmm's formats."""

import torch

from lowmm._formats import FORMATS, INDICES, block_count
from lowmm._tensor import QuantizedTensor
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._layer import Layer


def fields(words: torch.Tensor, bits: int) -> torch.Tensor:
    """The unsigned fields of int32 words along the last dimension, lowest first, one to a byte."""
    data = words.contiguous().flatten().view(torch.uint8).view(*words.shape[:-1], words.shape[-1] * 4)
    return data if bits == 8 else torch.stack([data & 15, data >> 4], -1).flatten(-2)


def group_count(k: int, group: int) -> int:
    return block_count(k, max(group, 0))


def integer_weights(
    layer: Layer,
    codes: torch.Tensor,
    bits: int,
    group: int,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    groups_of_columns: str,
) -> QuantizedWeight:
    """(codes - zeros) x scales, from unsigned codes [N, K], and scales and zeros [N, groups].

    Without `zeros`, each zero point is half the range. The tensor named `groups_of_columns`, if the layer
    has it, gives each column's scale group.
    """
    n, k = codes.shape
    whole_rows = group_count(k, group) == 1
    order = None
    if layer.has(groups_of_columns):
        group_ids = layer.take(groups_of_columns, INDICES, (k,))
        in_order, columns = group_ids.sort(stable=True)
        if not torch.equal(
            in_order.long(), torch.arange(k, device=codes.device) // (k if whole_rows else group)
        ):
            raise layer.error(
                groups_of_columns, f"does not put {k if whole_rows else group} columns in each group"
            )
        if not torch.equal(in_order, group_ids):
            order, codes = columns.int(), codes[:, columns]

    if bits == 8 and zeros is not None and (zeros != 128).any():
        raise CheckpointError(f"{layer.name}: is INT8 with zero points, for which lowmm has no format")

    suffix = "row"
    if not whole_rows or group in (32, 64, 128):
        size = next((size for size in (128, 64, 32) if group % size == 0), None)
        if size is None:
            raise CheckpointError(f"group_size: is {group}, but lowmm reads only multiples of 32")
        suffix = f"g{size}"
        blocks = torch.arange(block_count(k, size), device=codes.device) // (group // size)
        scales, zeros = scales[:, blocks], None if zeros is None else zeros[:, blocks]
    if bits == 8:
        tensor = QuantizedTensor(
            f"int8_{suffix}", (n, k), (codes ^ 128).view(torch.int8), scales.contiguous()
        )
        return QuantizedWeight(tensor, order=order)
    codes = torch.nn.functional.pad(codes ^ 8, (0, k % 2))  # two's complement
    data = codes[:, 0::2] | (codes[:, 1::2] << 4)
    # Offsets are FP32, which holds a 16-bit scale times a 4-bit zero point exactly.
    offsets = None if zeros is None else ((8 - zeros.float()) * scales.float()).contiguous()
    format = f"int4_{suffix}" if zeros is None else f"int4z_{suffix}"
    return QuantizedWeight(
        QuantizedTensor(format, (n, k), data, scales.contiguous(), offsets=offsets), order=order
    )


def in_one_format(tensors: list[QuantizedTensor]) -> list[QuantizedTensor]:
    """Integer weights in the smallest of their groups, and with offsets if any has them. No value changes."""
    specs = [FORMATS[tensor.format] for tensor in tensors]
    element = specs[0].element
    is_grouped = all(spec.element == element and spec.block_rows == 1 for spec in specs)
    if len(set(specs)) == 1 or element not in ("int4", "int8") or not is_grouped:
        return tensors
    size = min((spec.block_k for spec in specs if spec.block_k), default=0)
    has_offsets = any(spec.offset for spec in specs)
    format = element + ("z" if has_offsets else "") + (f"_g{size}" if size else "_row")

    def regrouped(tensor: QuantizedTensor, own: int) -> QuantizedTensor:
        assert tensor.scales is not None
        k = tensor.shape[-1]
        groups = torch.arange(block_count(k, size), device=tensor.device) * size // (own or k)
        scales = tensor.scales[..., groups]
        offsets = None
        if has_offsets:
            offsets = (
                torch.zeros_like(scales).float() if tensor.offsets is None else tensor.offsets[..., groups]
            )
        return QuantizedTensor(format, tensor.shape, tensor.data, scales, offsets=offsets)

    return [regrouped(tensor, spec.block_k) for tensor, spec in zip(tensors, specs, strict=True)]
