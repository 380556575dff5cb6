"""Times a call. On a GPU its operands are never in L2, whatever their size."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

Call = Callable[[], object]

_ROUNDS = 3
_ROUND_US = 1200
_MOST_CALLS = 8  # in a round


@dataclass(frozen=True)
class Times:
    """Microseconds a call, in the fastest round."""

    eager: float
    graph: float | None = None


class CpuTimer:
    def __call__(self, first: Call, another: Callable[[], Call], nbytes: int) -> Times:
        def once() -> float:
            start = time.perf_counter()
            first()
            return (time.perf_counter() - start) * 1e6

        return Times(min(once() for _ in range(_ROUNDS)))


class GpuTimer:
    """Works on the current stream, which must not be the default one."""

    def __init__(self, device: torch.device) -> None:
        self._cold_bytes = 2 * torch.cuda.get_device_properties(device).L2_cache_size
        self._filler = torch.zeros(self._cold_bytes // 4, device=device)
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        self._graph: torch.cuda.CUDAGraph | None = None  # keeps the graphs' memory pool alive

    def __call__(self, first: Call, another: Callable[[], Call], nbytes: int) -> Times:
        """`first` has run already. `another` makes the same call on new operands, which have `nbytes`."""
        count = max(1, min(_MOST_CALLS, int(_ROUND_US / self._round(first, idle=False))))
        copies = [first, *(another() for _ in range(min(count - 1, math.ceil(self._cold_bytes / nbytes))))]
        calls = partial(_call_all, [copies[i % len(copies)] for i in range(count)])
        eager = min(self._round(calls, idle=True) for _ in range(_ROUNDS))
        replay = self._capture(calls).replay
        return Times(eager / count, min(self._round(replay, idle=False) for _ in range(_ROUNDS)) / count)

    def _round(self, work: Call, idle: bool) -> float:
        """Empties L2 and times the work. Unless the GPU is to be `idle`, the launch hides behind that."""
        start, end = self._events
        self._filler.sum()
        if idle:
            torch.cuda.synchronize()
        else:
            self._filler.sum()
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3

    def _capture(self, work: Call) -> torch.cuda.CUDAGraph:
        # torch.cuda.graph() would empty the allocator's cache, which takes longer than all the rounds.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self._graph.pool() if self._graph else None)
        try:
            work()
        finally:
            graph.capture_end()
        self._graph = graph
        return graph


def _call_all(calls: Sequence[Call]) -> None:
    for call in calls:
        call()
