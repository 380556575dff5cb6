"""The survey's command line."""

import argparse
import contextlib
import dataclasses
import json
import re
import sys
from collections.abc import Sequence

import torch

import lowmm
from lowmm.survey._cases import draw
from lowmm.survey._report import report
from lowmm.survey._run import Result, run

_LARGEST = {"cuda": 16384, "cpu": 1024}
_SMALLEST = 64


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m lowmm.survey",
        description="Checks and times random GEMM calls, and lists the slowest against torch's BF16, or its "
        "FP32 for FP32 operands. The bound is 1.5 times torch's time plus 10 us, or 2 times for unpacked "
        "4-bit weights at up to 128 tokens. Ctrl-C reports the cases so far.",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=500, help="cases to draw (default: 500)")
    parser.add_argument("--filter", default="", metavar="REGEX", help="run only those whose text matches")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--largest", type=int, help="the largest M, N or K (default: 16384; 1024 on the CPU)")
    parser.add_argument("--worst", type=int, default=20, help="cases to list (default: 20)")
    parser.add_argument("--json", metavar="FILE", help="also write every case's times to this file")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    with contextlib.ExitStack() as stack:
        try:
            device, pattern = torch.device(options.device), re.compile(options.filter)
        except RuntimeError as error:
            parser.error(f"--device: {error}")
        except re.error as error:
            parser.error(f"--filter: {error}")
        if reason := lowmm.why_unavailable(device):
            parser.error(f"--device: {reason}")
        largest = _LARGEST[device.type] if options.largest is None else options.largest
        if largest < _SMALLEST:
            parser.error(f"--largest: is {largest}, but must be at least {_SMALLEST}")
        cases = [case for case in draw(options.seed, options.count, largest) if pattern.search(str(case))]
        if not cases:
            parser.error(f"no case among the {options.count} drawn matches --filter '{options.filter}'")
        try:
            file = stack.enter_context(open(options.json, "w")) if options.json else None
        except OSError as error:
            parser.error(f"--json: {error}")

        torch.manual_seed(options.seed)
        results: list[Result] = []
        with contextlib.suppress(KeyboardInterrupt):
            results.extend(run(cases, device))
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
        print(f"lowmm {lowmm.__version__} and torch {torch.__version__} on {name}, seed {options.seed}\n")
        print("\n".join(report(results, options.worst)))
        if file:
            json.dump([dataclasses.asdict(result) for result in results], file)
    return 1 if any(result.fault for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
