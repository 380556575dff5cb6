"""The host's time for one eager call, beside torch.nn.functional.linear's. The GPU is never waited for."""

import statistics
import time
from collections.abc import Callable

import torch

import lowmm

CALLS = 200  # far fewer than the launch queue holds


def microseconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


@torch.no_grad()
def main() -> None:
    a, w = (torch.randn(rows, 1024, device="cuda", dtype=torch.bfloat16) for rows in (1, 1024))
    batch = a[None]
    int4 = lowmm.pack(lowmm.quantize(w, "int4_g128"), "bf16")
    a8, w8 = lowmm.quantize(a, "fp8_row"), lowmm.pack(lowmm.quantize(w, "fp8_row"), "fp8_row")
    layers = [torch.nn.Linear(1024, 1024, bias=False).to(a) for _ in range(3)]
    lowmm.quantize_model(layers[1], "bf16:int4_g128")
    lowmm.quantize_model(layers[2], "fp8_row")
    calls: dict[str, Callable[[], object]] = {
        "torch.nn.functional.linear": lambda: torch.nn.functional.linear(a, w),
        "gemm, bf16": lambda: lowmm.gemm(a, w),
        "gemm, bf16:int4_g128, packed": lambda: lowmm.gemm(a, int4),
        "gemm, fp8_row, packed": lambda: lowmm.gemm(a8, w8),
        "gemm, bf16:int4_g128, with a batch dimension": lambda: lowmm.gemm(batch, int4),
        "quantize, fp8_row": lambda: lowmm.quantize(a, "fp8_row"),
        "torch.nn.Linear": lambda: layers[0](batch),
        "a layer, bf16:int4_g128": lambda: layers[1](batch),
        "a layer, fp8_row": lambda: layers[2](batch),
    }
    rounds = [[microseconds(call) for call in calls.values()] for _ in range(21)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(calls, medians, strict=True):
        print(f"{name}: {median:.1f} us, {median / medians[0]:.2f}x")


if __name__ == "__main__":
    main()
