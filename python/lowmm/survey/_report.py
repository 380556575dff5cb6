"""The survey's text."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowmm.survey._run import Result

_METHODS = {"graph": "The library, in a CUDA graph", "eager": "Through Python, eagerly"}


class _Row(NamedTuple):
    ours: float
    theirs: float
    result: Result

    @property
    def of_bound(self) -> float:
        return self.ours / self.result.case.bound(self.theirs)


def report(results: Sequence[Result], worst: int) -> Iterator[str]:
    for method, title in _METHODS.items():
        rows = [
            _Row(getattr(result.ours, method), getattr(result.theirs, method), result)
            for result in results
            if getattr(result.ours, method, None) is not None
        ]
        if rows:
            yield from _table(title, sorted(rows, key=lambda row: -row.of_bound), worst)
    faults = [result for result in results if result.fault]
    yield f"{len(faults)} of {len(results)} cases failed"
    for result in faults:
        yield f"  {result.case}: {result.fault}  [{result.plan}]"


def _table(title: str, rows: list[_Row], worst: int) -> Iterator[str]:
    misses = Counter(row.result.plan.partition(" ")[0] for row in rows if row.of_bound > 1)
    by_back_end = ", ".join(f"{count} {name}" for name, count in misses.most_common())
    median = statistics.median(row.ours / row.theirs for row in rows)
    yield (
        f"{title}: {misses.total()} of {len(rows)} miss the bound{f' ({by_back_end})' if misses else ''}; "
        f"the median is {median:.2f} times torch's time"
    )
    yield f"{'x bound':>8} {'x torch':>8} {'us':>8} {'torch us':>8}  case  [plan]"
    for row in rows[:worst]:
        figures = f"{row.of_bound:8.2f} {row.ours / row.theirs:8.2f} {row.ours:8.1f} {row.theirs:8.1f}"
        yield f"{figures}  {row.result.case}  [{row.result.plan}]"
    yield ""
