"""One projection of experts, with gradients, for rows that are sorted by expert. An id of -1 gives zeros."""

from typing import Any

import torch

from lowmm._gradient import as_output, needs_gradient
from lowmm._grouped import grouped_gemm
from lowmm.nn._stored import StoredWeight


def project_groups(
    rows: torch.Tensor, ids: torch.Tensor, stored: StoredWeight, bias: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    if not needs_gradient(rows, bias):
        return _multiplied(rows, ids, stored, bias, dtype)
    with torch.no_grad():
        result = _multiplied(rows, ids, stored, bias, dtype)
    return _Gradient.apply(result, rows, bias, ids, stored)  # type: ignore[no-any-return, no-untyped-call]


def _multiplied(
    rows: torch.Tensor, ids: torch.Tensor, stored: StoredWeight, bias: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    if stored.order is not None:
        rows = rows.gather(1, stored.order[ids].long())
    a = stored.as_activations(rows)
    return grouped_gemm(a, stored.experts(), bias, group_ids=ids, out_dtype=dtype, tf32=stored.tf32)


class _Gradient(torch.autograd.Function):
    """Saves only the ids: the backward pass dequantizes the weights."""

    @staticmethod
    def forward(
        ctx: Any, result: torch.Tensor, rows: torch.Tensor, bias: Any, ids: torch.Tensor, stored: StoredWeight
    ) -> torch.Tensor:
        ctx.save_for_backward(ids)
        ctx.stored, ctx.dtype = stored, rows.dtype
        return as_output(ctx, result)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        (ids,) = ctx.saved_tensors
        by_rows = by_bias = None
        if ctx.needs_input_grad[1]:
            transposed = ctx.stored.values(ctx.dtype).to(gradient.device).mT.contiguous()
            by_rows = grouped_gemm(gradient.to(ctx.dtype).contiguous(), transposed, group_ids=ids)
        if ctx.needs_input_grad[2]:
            experts, n, _ = ctx.stored.shape
            sums = gradient.new_zeros((1 + experts, n), dtype=torch.float32)
            by_bias = sums.index_add(0, ids + 1, gradient.float())[1:]
        return None, by_rows, by_bias, None, None


def low_rank_groups(
    rows: torch.Tensor, ids: torch.Tensor, down: torch.Tensor, up: torch.Tensor
) -> torch.Tensor:
    """rows @ (up[e] @ down[e]).T for `down` [E, r, K] and `up` [E, N, r], without making that product."""
    experts, rank, _ = down.shape
    is_own = ids[:, None] == torch.arange(experts, device=ids.device).repeat_interleave(rank)
    return (rows.to(down.dtype) @ down.flatten(0, 1).T).where(is_own, 0) @ up.mT.flatten(0, 1)
