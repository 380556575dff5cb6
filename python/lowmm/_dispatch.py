"""A layer of experts in steps that autograd follows: tokens to rows sorted by expert, and back."""

from collections.abc import Callable
from typing import Any

import torch


def through_experts(
    x: torch.Tensor,
    ids: torch.Tensor,
    weights: torch.Tensor,
    experts: int,
    run: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
) -> torch.Tensor:
    """The weighted sum of each token's experts, for `x` [T, H] and `ids` and `weights` [T, top k].

    An id outside [0, experts) is skipped. run(rows, sizes) computes the experts, with zeros for the rows of
    no expert, which come last.
    """
    tokens, top_k = ids.shape
    is_local = (ids >= 0) & (ids < experts)
    sorted_ids, choice_of_row = ids.where(is_local, experts).flatten().sort(stable=True)
    sizes = torch.searchsorted(sorted_ids, torch.arange(experts + 1, device=x.device, dtype=ids.dtype)).diff()
    numbers = torch.arange(tokens * top_k, device=x.device)
    row_of_choice = torch.empty_like(numbers).scatter(0, choice_of_row, numbers)

    rows = _Gather.apply(x, choice_of_row // top_k, row_of_choice.view(tokens, top_k))  # type: ignore[no-untyped-call]
    each = _Gather.apply(run(rows, sizes), row_of_choice, choice_of_row[:, None])  # type: ignore[no-untyped-call]
    shares = weights.where(is_local, 0).to(each.dtype)
    result: torch.Tensor = (each.unflatten(0, (tokens, top_k)) * shares[..., None]).sum(1)
    return result


class _Gather(torch.autograd.Function):
    """source[index], where copies[r] lists the places that row r goes to.

    The backward pass thus gathers too. torch's own adds atomically, which is slower and has no fixed order.
    """

    @staticmethod
    def forward(ctx: Any, source: torch.Tensor, index: torch.Tensor, copies: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(copies)
        return source.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        (copies,) = ctx.saved_tensors
        rows = gradient.index_select(0, copies.flatten())
        return rows if copies.shape[1] == 1 else rows.unflatten(0, copies.shape).sum(1), None, None
