"""A case's operands, lowmm's and torch's calls on them, and the check of the result."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import lowmm
from lowmm._formats import DTYPES, FORMATS
from lowmm.survey._cases import GROUPED, Case

_PROBES = 16
_ROW_ERROR = 2e-2  # five times a whole result's limit, since a short row's error scatters


@dataclass(frozen=True)
class Operands:
    """For a list, `a`, `w` and any `bias` are lists. Without `out`, the call allocates its result."""

    a: Any
    w: Any
    bias: Any
    out: Any

    @property
    def nbytes(self) -> int:
        """Of the inputs that a call reads."""
        return sum(
            value.nbytes for value in ([*self.a, *self.w] if isinstance(self.a, list) else [self.a, self.w])
        )


def operands(case: Case, device: torch.device, for_torch: bool = False) -> Operands:
    """New random operands. torch's have the same layouts as lowmm's, but are never packed."""
    a_format, w_format, result = [case.torch_format] * 3 if for_torch else [case.a, case.w, case.result]
    if case.call == "linear" and FORMATS[a_format].scaled:
        a_format = "bf16"  # the call quantizes it

    def make(shape: tuple[int, ...], format: str, layout: str) -> Any:
        scaled = FORMATS[format].scaled
        value: Any = torch.randn(shape, device=device, dtype=torch.bfloat16 if scaled else DTYPES[format])
        value = lowmm.quantize(value, format) if scaled else value
        if layout == "packed":
            return value if for_torch else lowmm.pack(value, case.a)
        if not scaled:
            return _laid_out(value, layout)
        value.data = _laid_out(value.data, layout)
        if layout == "transposed":
            value.scales = _laid_out(value.scales, layout)
        return value

    def inputs() -> tuple[Any, Any, Any]:
        bias = make((case.n,), result, "plain") if case.ending == "bias" else None
        return make(a_shape, a_format, case.a_layout), make(w_shape, w_format, case.w_layout), bias

    a_shape, w_shape, out_shape = _shapes(case)
    if case.call == "list":
        a, w, bias = map(list, zip(*(inputs() for _ in range(case.count)), strict=True))
        return Operands(a, w, bias if case.ending else None, None)
    has_out = case.call in GROUPED or case.ending == "accumulate" or case.out_layout != "plain"
    return Operands(*inputs(), make(out_shape, result, case.out_layout) if has_out else None)


def lowmm_call(case: Case, given: Operands) -> Callable[[], Any]:
    options: dict[str, Any] = {"out_dtype": DTYPES[case.result]} if given.out is None else {"out": given.out}
    if case.ending == "accumulate":
        options["accumulate"] = True
    if case.fast_accum:
        options["fast_accum"] = True
    function: Callable[..., Any] = lowmm.grouped_gemm if case.call in (*GROUPED, "list") else lowmm.gemm
    if case.call == "linear":
        function = lowmm.linear
        if FORMATS[case.a].scaled:
            options["activations"] = case.a
    if case.call in GROUPED:
        values = _sizes(case)
        if case.call == "offsets":
            values = list(itertools.accumulate(values))
        if case.call == "group_ids":
            values = [group for group, size in enumerate(values) for _ in range(size)]
        options[case.call] = torch.tensor(values, dtype=torch.int32, device=given.out.device)
    return partial(function, given.a, given.w, given.bias, **options)


def torch_call(case: Case, given: Operands) -> Callable[[], Any]:
    """One call, or for lists and groups a loop that knows the sizes."""
    calls: list[Callable[[], Any]] = []
    for a, w, bias, out in _gemms(case, given):
        product, added = (torch.mm, torch.addmm) if w.ndim == 2 else (torch.bmm, torch.baddbmm)
        factors = a.expand(*w.shape[:-2], -1, -1), w.mT
        start = out if case.ending == "accumulate" else bias
        calls.append(
            partial(product, *factors, out=out) if start is None else partial(added, start, *factors, out=out)
        )
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


def is_right(case: Case, given: Operands, before: torch.Tensor | None, result: Any) -> bool:
    """Compares each row of result @ v with a @ (w.T @ v), for a few random v and dequantized operands.

    `before` is what `out` held.
    """

    def values(operand: Any) -> Any:
        return list(map(values, operand)) if isinstance(operand, list) else lowmm.dequantize(operand)

    a = given.a
    if case.call == "linear" and FORMATS[case.a].scaled:
        a = lowmm.quantize(a.float(), case.a)
    if case.ending == "accumulate":
        result = result.float() - before
    errors = []
    for left, right, bias, out in _gemms(case, Operands(values(a), values(given.w), given.bias, result)):
        probes = torch.randn(case.n, _PROBES, device=out.device)
        expected = left @ (right.mT @ probes)
        if bias is not None:
            expected += bias.float() @ probes
        usual = math.sqrt(left.shape[-1] + 1) * probes.norm()  # of a row, if its terms do not cancel
        error = (out.float() @ probes - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=usual)
        errors.append(error.flatten())
    growth = max(1, math.sqrt(case.k / 8192)) if case.fast_accum else 1
    return bool((torch.cat(errors) <= _ROW_ERROR * growth).all())


def _shapes(case: Case) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    count, m, n, k = case.count, case.m, case.n, case.k
    if case.call in ("gemm", "linear", "list"):
        return (m, k), (n, k), (m, n)
    if case.call in ("batch", "masked_m", "shared_a"):
        return (m, k) if case.call == "shared_a" else (count, m, k), (count, n, k), (count, m, n)
    if case.call == "k_sizes":
        return (m, count * k), (n, count * k), (count, m, n)
    return (count * m, k), (count, n, k), (count * m, n)


def _sizes(case: Case) -> list[int]:
    """Each group's size. They are uneven, and those of K are multiples of 128 or 8 if their mean is."""
    rng = random.Random(str(case))
    if case.call == "masked_m":
        return [rng.randint((case.m + 1) // 2, case.m) for _ in range(case.count)]
    mean = case.k if case.call == "k_sizes" else case.m
    step = math.gcd(mean, 128) if case.call == "k_sizes" else 1
    moves = [0, *(step * rng.randint(0, mean // step // 2) for _ in range(case.count - 1)), 0]
    return [mean + after - before for before, after in itertools.pairwise(moves)]


def _gemms(case: Case, given: Operands) -> Iterator[tuple[Any, Any, Any, Any]]:
    """The a, w, bias and out of each dense or batched GEMM in a case of plain tensors."""
    a, w, bias, out = given.a, given.w, given.bias, given.out
    if case.call == "list":
        yield from zip(a, w, bias or [None] * case.count, out or [None] * case.count, strict=True)
    elif case.call not in GROUPED:
        yield a, w, bias, out
    elif case.call == "masked_m":
        yield from ((a[i, :size], w[i], bias, out[i, :size]) for i, size in enumerate(_sizes(case)))
    elif case.call == "k_sizes":
        yield from zip(a.split(_sizes(case), 1), w.split(_sizes(case), 1), itertools.repeat(bias), out)
    else:
        yield from zip(a.split(_sizes(case)), w, itertools.repeat(bias), out.split(_sizes(case)))


def _laid_out(dense: torch.Tensor, layout: str) -> torch.Tensor:
    """The same values, as a view with that layout."""
    if layout == "plain":
        return dense
    if layout == "transposed":
        return dense.mT.contiguous().mT
    *rows, k = dense.shape
    if layout == "offset":
        view = dense.new_empty(dense.numel() + 1)[1:].view(dense.shape)
    elif layout == "strided":
        view = dense.new_empty((*rows, 2 * k))[..., ::2]
    else:
        view = dense.new_empty((*rows, k + (64 if layout == "sliced" else 3)))[..., :k]
    return view.copy_(dense)
