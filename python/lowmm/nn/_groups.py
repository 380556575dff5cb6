"""One projection of experts, with gradients, for rows that are sorted by expert. An id of -1 gives zeros."""

import torch

from lowmm._gradient import needs_gradient
from lowmm._grouped import GroupedGradient, grouped_gemm
from lowmm.nn._stored import StoredWeight


def project_groups(
    rows: torch.Tensor, ids: torch.Tensor, stored: StoredWeight, bias: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    if not needs_gradient(rows, bias):
        return _multiplied(rows, ids, stored, bias, dtype)
    with torch.no_grad():
        result = _multiplied(rows, ids, stored, bias, dtype)
    return GroupedGradient.apply(result, rows, bias, stored, "group_ids", ids, stored.tf32, 0, 0)  # type: ignore[no-any-return, no-untyped-call]


def _multiplied(
    rows: torch.Tensor, ids: torch.Tensor, stored: StoredWeight, bias: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    if stored.order is not None:
        rows = rows.gather(1, stored.order[ids].long())
    a = stored.as_activations(rows)
    return grouped_gemm(a, stored.experts(), bias, group_ids=ids, out_dtype=dtype, tf32=stored.tf32)


def low_rank_groups(
    rows: torch.Tensor, ids: torch.Tensor, down: torch.Tensor, up: torch.Tensor
) -> torch.Tensor:
    """rows @ (up[e] @ down[e]).T for `down` [E, r, K] and `up` [E, N, r], without making that product."""
    experts, rank, _ = down.shape
    is_own = ids[:, None] == torch.arange(experts, device=ids.device).repeat_interleave(rank)
    return (rows.to(down.dtype) @ down.flatten(0, 1).T).where(is_own, 0) @ up.mT.flatten(0, 1)
