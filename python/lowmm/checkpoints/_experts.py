"""Experts that a checkpoint keeps one by one, joined into the two tensors that moe() takes."""

from collections.abc import Callable, Sequence

import torch

from lowmm._formats import FORMATS
from lowmm._join import cat, stack
from lowmm._tensor import QuantizedTensor
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._integers import in_one_format

Names = Sequence[Sequence[str]]  # for each expert, the layers whose rows make its matrix


def join_experts(
    read: Callable[[str], QuantizedWeight], first: Names, down: Names, linear_in_up: bool
) -> tuple[QuantizedWeight, QuantizedWeight]:
    """`linear_in_up` says that scaling an up projection scales the input of its down projection alike."""
    firsts, downs, orders = [], [], []
    for first_names, (down_name,) in zip(first, down, strict=True):
        parts, last = [read(name) for name in first_names], read(down_name)
        tensors, last_tensor = [part.tensor for part in parts], last.tensor
        order = _order(parts[0])
        if not torch.equal(order, _order(parts[-1])):
            raise CheckpointError(f"{first_names[-1]}: has another act-order than {first_names[0]}")
        try:
            if last.order is not None:  # permuting the gate and up rows applies down's act-order
                tensors = [_take_rows(tensor, last.order) for tensor in tensors]
            if linear_in_up:
                tensors[-1], last_tensor = _share_global_scale(tensors[0], tensors[-1], last_tensor)
            firsts.append(_by_rows(cat(in_one_format(tensors))))
        except (TypeError, ValueError) as error:
            raise CheckpointError(
                f"{first_names[-1]}: cannot be joined with {first_names[0]}: {error}"
            ) from None
        downs.append(_by_rows(last_tensor))
        orders.append(parts[0].order)

    try:
        stacked = stack(in_one_format(firsts)), stack(in_one_format(downs))
    except (TypeError, ValueError) as error:
        raise CheckpointError(f"{first[0][0]}: and the experts after it are not alike: {error}") from None
    columns = None
    if any(order is not None for order in orders):
        columns = torch.stack([_order(QuantizedWeight(firsts[0], order=order)) for order in orders])
    # Calibrated input scales differ by expert, so dynamic per-row scales replace them, with no loss.
    activations = parts[0].activations and parts[0].activations.replace("_tensor", "_row")
    return QuantizedWeight(stacked[0], activations, order=columns), QuantizedWeight(stacked[1], activations)


def _order(weight: QuantizedWeight) -> torch.Tensor:
    if weight.order is not None:
        return weight.order
    return torch.arange(weight.tensor.shape[-1], dtype=torch.int32, device=weight.tensor.device)


def _by_rows(tensor: QuantizedTensor) -> QuantizedTensor:
    return tensor._with_row_scales() if FORMATS[tensor.format].block_rows == 0 else tensor


def _take_rows(tensor: QuantizedTensor, rows: torch.Tensor) -> QuantizedTensor:
    if len(rows) != tensor.shape[0] or FORMATS[tensor.format].element not in ("int4", "int8"):
        raise ValueError(f"{tensor} does not fit the act-order of its down projection")
    return tensor._map(lambda part: part[rows])


def _share_global_scale(
    gate: QuantizedTensor, up: QuantizedTensor, down: QuantizedTensor
) -> tuple[QuantizedTensor, QuantizedTensor]:
    """Gives `up` the gate's global scale and `down` the ratio of the two, so the expert stays as it was."""
    if (
        gate.global_scale is None
        or up.global_scale is None
        or down.global_scale is None
        or not gate.global_scale
    ):
        return up, down
    ratio = up.global_scale.double() / gate.global_scale.double()

    def rescaled(tensor: QuantizedTensor, scale: torch.Tensor) -> QuantizedTensor:
        return QuantizedTensor(tensor.format, tensor.shape, tensor.data, tensor.scales, global_scale=scale)

    return rescaled(up, gate.global_scale), rescaled(down, (down.global_scale * ratio).float())
