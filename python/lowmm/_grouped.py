"""Grouped GEMM."""

from collections.abc import Sequence
from typing import Any, overload

import torch

from lowmm import _checks, _native
from lowmm._formats import INDICES
from lowmm._gemm import flags, keep_weights, kept_values, with_gradient
from lowmm._gradient import as_output, for_inference, for_inference_out, has_gradient, is_constant
from lowmm._packed import Operand, input_operand, operand
from lowmm._tensor import QuantizedTensor

Rows = torch.Tensor | QuantizedTensor

# Each layout's Groups::Kind, and whether it divides K.
_LAYOUTS = {
    "m_sizes": (0, False),
    "offsets": (1, False),
    "masked_m": (2, False),
    "group_ids": (3, False),
    "k_sizes": (0, True),
}


@overload
def grouped_gemm(
    a: Rows,
    w: Operand,
    bias: torch.Tensor | None = None,
    *,
    m_sizes: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
    masked_m: torch.Tensor | None = None,
    group_ids: torch.Tensor | None = None,
    k_sizes: torch.Tensor | None = None,
    scatter: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    fast_accum: bool = False,
    tf32: bool = False,
    expected_size: int = 0,
    max_sms: int = 0,
) -> torch.Tensor: ...


@overload
def grouped_gemm(
    a: Sequence[Rows],
    w: Sequence[Operand],
    bias: Sequence[torch.Tensor] | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    fast_accum: bool = False,
    tf32: bool = False,
    max_sms: int = 0,
) -> list[torch.Tensor]: ...


def grouped_gemm(
    a: Rows | Sequence[Rows],
    w: Operand | Sequence[Operand],
    bias: torch.Tensor | Sequence[torch.Tensor] | None = None,
    *,
    m_sizes: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
    masked_m: torch.Tensor | None = None,
    group_ids: torch.Tensor | None = None,
    k_sizes: torch.Tensor | None = None,
    scatter: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    fast_accum: bool = False,
    tf32: bool = False,
    expected_size: int = 0,
    max_sms: int = 0,
) -> torch.Tensor | list[torch.Tensor]:
    """G GEMMs in one call. Give one of the five layouts, as an integer tensor on the operands' device.

    Rows of no group are left alone in the caller's `out`, and are zeros in a new one. Lists for `a` and `w`
    are separate GEMMs, take no layout, and give a list. Other options are as for gemm().

    Args:
        m_sizes: [G] rows of each group, which lie end to end in `a` [M, K]; `w` is [G, N, K].
        offsets: [G], the same as running sums.
        masked_m: [G] rows that count in each matrix of `a` [G, M, K].
        group_ids: [M] each row's group, equal ones adjacent; -1 skips the row.
        k_sizes: [G] parts of K, for `a` [M, K] and `w` [N, K]. The result is [G, M, N].
        scatter: [M]; row r of the result is added to out[scatter[r]].
        expected_size: the usual size of a group that is not empty, as a hint for the planner.
    """
    layouts = zip(_LAYOUTS, (m_sizes, offsets, masked_m, group_ids, k_sizes), strict=True)
    given = [(name, values) for name, values in layouts if values is not None]
    options = flags(accumulate, fast_accum, tf32)
    if isinstance(a, Sequence):
        if given or scatter is not None or out is not None or accumulate:
            raise ValueError("a: is a list of separate GEMMs, which take no layout, scatter or out")
        return _gemm_list(a, w, bias, out_dtype, options, tf32, max_sms)
    if isinstance(w, Sequence) or isinstance(bias, Sequence):
        raise TypeError("w: and bias may be lists only where a is one; stack() makes one tensor of experts")
    if len(given) != 1:
        raise ValueError(f"{', '.join(_LAYOUTS)}: {len(given)} are given, but a call needs just one")
    name, values = given[0]
    kind, along_k = _LAYOUTS[name]
    _checks.rank(_checks.tensor(values, name, INDICES).shape, name, (1,), "1-D")
    a_parts, a_layout = input_operand(a, "a")
    w_parts, w_layout = operand(w, "w")
    masked = name == "masked_m"
    _checks.rank(a.shape, "a", (3,) if masked else (2,), "[G, M, K]" if masked else "[M, K]")
    _checks.rank(w.shape, "w", (2,) if along_k else (3,), "[N, K]" if along_k else "[G, N, K]")
    if bias is not None:
        _checks.tensor(bias, "bias")

    shape = (*(values.shape if along_k else ()), *a.shape[:-1], w.shape[-2])
    if scatter is not None:
        _checks.tensor(scatter, "scatter", INDICES)
        if out is None:
            raise ValueError("scatter: is given, but there is no out to add to")
        shape = (*_checks.tensor(out, "out").shape[:1], shape[-1])
    result = _checks.output(out, out_dtype, accumulate, shape, a_parts[0])
    if out is None and not along_k:
        result.zero_()
    arguments = (result, bias, values, scatter, kind, along_k, expected_size, options, max_sms)
    try:
        _native.call(_native.grouped_gemm, a_parts, a_layout, w_parts, w_layout, *arguments)
    except ValueError as error:
        raise ValueError(str(error).replace("groups.values", name).replace("groups.", "")) from None
    if out is not None:
        return for_inference_out(out, True, a, w, bias)
    if not along_k and has_gradient((a, bias), (w,)):
        return GroupedGradient.apply(result, a, bias, w, name, values, tf32, expected_size, max_sms)  # type: ignore[no-any-return, no-untyped-call]
    return for_inference(result, a, w, bias, weights=(w,))


def _gemm_list(
    a: Sequence[Rows],
    w: object,
    bias: object,
    out_dtype: torch.dtype | None,
    options: int,
    tf32: bool,
    max_sms: int,
) -> list[torch.Tensor]:
    if not isinstance(w, list | tuple) or len(w) != len(a):
        raise ValueError(f"w: must be a list of {len(a)}, as a is")
    if bias is not None and (not isinstance(bias, list | tuple) or len(bias) != len(a)):
        raise ValueError(f"bias: must be a list of {len(a)}, as a is")
    biases = [_checks.tensor(entry, "bias") for entry in bias or ()]
    parts: list[torch.Tensor] = []
    counts: list[int] = []
    layouts: list[str] = []
    results = []
    for i, (rows, weights) in enumerate(zip(a, w, strict=True)):
        a_parts, a_layout = operand(rows, f"a[{i}]")
        w_parts, w_layout = operand(weights, f"w[{i}]")
        a_shape, w_shape = rows.shape, weights.shape
        if len(a_shape) != 2 or len(w_shape) != 2:
            _checks.rank(a_shape, f"a[{i}]", (2,), "a matrix")
            _checks.rank(w_shape, f"w[{i}]", (2,), "a matrix")
        parts += a_parts + w_parts
        counts += len(a_parts), len(w_parts)
        layouts += a_layout, w_layout
        results.append(_checks.output(None, out_dtype, False, (a_shape[0], w_shape[0]), a_parts[0]))
    if results:
        _native.call(_native.gemm_list, parts, counts, ",".join(layouts), results, biases, options, max_sms)
    if is_constant(*a, *w, *biases):
        return results
    return [
        with_gradient(result, a[i], w[i], biases[i] if biases else None, tf32, max_sms)
        for i, result in enumerate(results)
    ]


class GroupedGradient(torch.autograd.Function):
    """Of a grouped GEMM's result, which is given. It passes straight through any rounding of `a`."""

    @staticmethod
    def forward(
        ctx: Any,
        result: torch.Tensor,
        a: Any,
        bias: Any,
        w: Any,
        layout: str,
        values: torch.Tensor,
        tf32: bool,
        expected_size: int,
        max_sms: int,
    ) -> torch.Tensor:
        keep_weights(ctx, w, values)
        ctx.dtype = a.dtype if isinstance(a, torch.Tensor) else None
        ctx.groups = w.shape[0]
        ctx.layout, ctx.tf32, ctx.expected_size, ctx.max_sms = layout, tf32, expected_size, max_sms
        return as_output(ctx, result)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        values = ctx.saved_tensors[1]
        by_a = by_bias = None
        if ctx.needs_input_grad[1]:
            by_a = grouped_gemm(
                gradient.to(ctx.dtype).contiguous(),
                kept_values(ctx, ctx.dtype, gradient.device).mT,
                tf32=ctx.tf32,
                expected_size=ctx.expected_size,
                max_sms=ctx.max_sms,
                **{ctx.layout: values},
            )
        if ctx.needs_input_grad[2]:
            by_bias = sums_of_groups(gradient, ctx.layout, values, ctx.groups)
        return None, by_a, by_bias, None, None, None, None, None, None


def sums_of_groups(rows: torch.Tensor, layout: str, values: torch.Tensor, groups: int) -> torch.Tensor:
    """[G, N] in FP32: the sum of each group's rows, with bad values clamped as the library clamps them."""
    numbers = torch.arange(rows.shape[-2], device=rows.device)
    if layout == "masked_m":
        return rows.where((numbers < values[:, None])[..., None], 0).sum(1, dtype=torch.float32)
    if layout == "group_ids":
        ids = values.where((values >= 0) & (values < groups), groups)
    else:
        clamped = values.long().clamp(0, rows.shape[0])
        ends = clamped.cumsum(0) if layout == "m_sizes" else clamped.cummax(0).values
        ids = torch.searchsorted(ends, numbers, right=True)
    sums = rows.new_zeros((groups + 1, rows.shape[1]), dtype=torch.float32)
    return sums.index_add(0, ids, rows.float())[:groups]
