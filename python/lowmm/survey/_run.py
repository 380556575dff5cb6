"""Checks and times cases."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from lowmm import _native
from lowmm.survey._calls import is_right, lowmm_call, operands, torch_call
from lowmm.survey._cases import Case
from lowmm.survey._timing import CpuTimer, GpuTimer, Times


@dataclass(frozen=True)
class Result:
    case: Case
    fault: str = ""  # a case that has one is not timed
    plan: str = ""
    ours: Times | None = None
    theirs: Times | None = None


def run(cases: Iterable[Case], device: torch.device) -> Iterator[Result]:
    gpu = device.type == "cuda"
    stream = torch.cuda.stream(torch.cuda.Stream(device)) if gpu else contextlib.nullcontext()
    with stream:
        timer = GpuTimer(device) if gpu else CpuTimer()
        for case in cases:
            try:
                yield _measure(case, device, timer)
            except (RuntimeError, TypeError, ValueError) as error:
                yield Result(case, f"{type(error).__name__}: {error}".splitlines()[0])


def _measure(case: Case, device: torch.device, timer: CpuTimer | GpuTimer) -> Result:
    given = operands(case, device)
    before = given.out.clone() if case.ending == "accumulate" else None
    call = lowmm_call(case, given)
    result, plan = _native.with_plan(call)
    if not is_right(case, given, before, result):
        return Result(case, "wrong result", plan)
    ours = timer(call, lambda: lowmm_call(case, operands(case, device)), given.nbytes)

    given = operands(case, device, for_torch=True)
    call = torch_call(case, given)
    call()
    theirs = timer(call, lambda: torch_call(case, operands(case, device, for_torch=True)), given.nbytes)
    return Result(case, "", plan, ours, theirs)
