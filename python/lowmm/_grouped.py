"""Products in groups, and the layer of experts that is built on them."""

import math
from collections.abc import Sequence
from typing import Literal, overload

import torch

from lowmm import _checks, _native
from lowmm._formats import find_format
from lowmm._gemm import flags
from lowmm._gradient import for_inference
from lowmm._packed import Operand, input_operand, operand
from lowmm._tensor import QuantizedTensor

Rows = torch.Tensor | QuantizedTensor
INDICES = (torch.int32, torch.int64)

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
    """G products in one call. Give one of the five layouts, as an integer tensor on the operands' device.

    Rows of no group are left alone in the caller's `out`, and are zeros in a new one. Lists for `a` and `w`
    are separate products, take no layout, and give a list. Other options are as for gemm().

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
    if isinstance(a, list | tuple):
        if given or scatter is not None or out is not None or accumulate:
            raise ValueError("a: is a list of separate products, which take no layout, scatter or out")
        return _gemm_list(a, w, bias, out_dtype, options, max_sms)
    assert not isinstance(a, Sequence)
    if isinstance(w, Sequence) or isinstance(bias, Sequence):
        raise TypeError("w: and bias may be lists only where a is one; stack() makes one tensor of experts")
    if len(given) != 1:
        raise ValueError(f"{', '.join(_LAYOUTS)}: {len(given)} are given, but a call needs just one")
    name, values = given[0]
    kind, along_k = _LAYOUTS[name]
    _checks.rank(_checks.tensor(values, name, INDICES).shape, name, (1,), "one-sided")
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
    return for_inference(result, a, w, bias) if out is None else result


def _gemm_list(
    a: Sequence[Rows], w: object, bias: object, out_dtype: torch.dtype | None, options: int, max_sms: int
) -> list[torch.Tensor]:
    if not isinstance(w, list | tuple) or len(w) != len(a):
        raise ValueError(f"w: must be a list of {len(a)}, as a is")
    if bias is not None and (not isinstance(bias, list | tuple) or len(bias) != len(a)):
        raise ValueError(f"bias: must be a list of {len(a)}, as a is")
    biases = [_checks.tensor(entry, "bias") for entry in bias or ()]
    parts, counts, layouts, results = [], [], [], []
    for i in range(len(a)):
        for value, name in ((a[i], f"a[{i}]"), (w[i], f"w[{i}]")):
            own_parts, layout = operand(value, name)
            _checks.rank(value.shape, name, (2,), "a matrix")
            parts += own_parts
            counts.append(len(own_parts))
            layouts.append(layout)
        like = parts[-counts[-1] - counts[-2]]
        results.append(_checks.output(None, out_dtype, False, (a[i].shape[0], w[i].shape[0]), like))
    if results:
        _native.call(_native.gemm_list, parts, counts, ",".join(layouts), results, biases, options, max_sms)
    return [for_inference(result, a[i], w[i], *biases[i : i + 1]) for i, result in enumerate(results)]


def moe(
    x: Rows,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
    gate_up: Operand,
    down: Operand,
    *,
    activations: str | None = None,
    gate_up_bias: torch.Tensor | None = None,
    down_bias: torch.Tensor | None = None,
    swiglu: Literal["plain", "clamped"] = "plain",
    interleaved: bool = False,
    alpha: float = 1.702,
    limit: float = 7.0,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    fast_accum: bool = False,
    tf32: bool = False,
    max_sms: int = 0,
) -> torch.Tensor:
    """A layer of gated experts: the sum over j of topk_weights[t, j] x down[e](swiglu(gate_up[e](x[t]))).

    Args:
        x: [..., H].
        topk_ids: [..., top k], the experts e; one outside [0, E), such as -1, is skipped.
        gate_up: [E, 2 I, H], with all gate rows first, or alternating with up rows if `interleaved`.
        down: [E, H, I].
        activations: the format that rows take before each product; by default that of `x`.
        swiglu: "clamped" is gpt-oss's form, which takes `alpha` and `limit`.
    """
    x_parts, x_layout = input_operand(x, "x")
    weights = (*operand(gate_up, "gate_up"), *operand(down, "down"))
    _checks.tensor(topk_ids, "topk_ids", INDICES)
    _checks.tensor(topk_weights, "topk_weights")
    for bias, name in ((gate_up_bias, "gate_up_bias"), (down_bias, "down_bias")):
        if bias is not None:
            _checks.tensor(bias, name)
    if swiglu not in ("plain", "clamped"):
        raise ValueError(f'swiglu: is {swiglu!r}, but must be "plain" or "clamped"')
    if not x.shape or topk_ids.dim() != x.ndim or tuple(topk_ids.shape[:-1]) != tuple(x.shape[:-1]):
        raise ValueError(
            f"topk_ids: has the shape {list(topk_ids.shape)}, but x has {list(x.shape)}, and they must be "
            "[..., top k] and [..., H]"
        )
    if topk_weights.shape != topk_ids.shape:
        raise ValueError(
            f"topk_weights: has the shape {list(topk_weights.shape)}, but topk_ids has {list(topk_ids.shape)}"
        )
    result = target = _checks.output(out, out_dtype, accumulate, x.shape, x_parts[0])

    ids, shares = topk_ids, topk_weights
    if x.ndim != 2:
        tokens = math.prod(x.shape[:-1])
        rows = x.reshape(tokens, x.shape[-1]) if isinstance(x, torch.Tensor) else x._as_rows()
        if rows is None:
            raise ValueError(f"x: is a batch {list(x.shape)} whose rows share scales; quantize it as [T, H]")
        x_parts = operand(rows, "x")[0]
        ids, shares = (part.reshape(tokens, topk_ids.shape[-1]) for part in (ids, shares))
        target = result.contiguous().view(rows.shape)

    between = "" if activations is None else find_format(activations, "activations").name
    gate = (swiglu == "clamped", interleaved, alpha, limit)
    options = (gate_up_bias, down_bias, between, *gate, flags(accumulate, fast_accum, tf32), max_sms)
    _native.call(_native.moe, x_parts, x_layout, ids, shares, *weights, target, *options)
    if target is not result and not result.is_contiguous():
        result.copy_(target.view(result.shape))
    if out is not None:
        return result
    return for_inference(result, x, topk_weights, gate_up, down, gate_up_bias, down_bias)
