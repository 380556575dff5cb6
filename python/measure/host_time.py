"""The host's time for one eager call, beside torch.nn.functional.linear's. The GPU is never waited for."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import lowmm

CALLS = 200  # far fewer than the launch queue holds


def microseconds(call: Callable[[], object]) -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--size", type=int, default=1024, help="N and K; on a CPU the time includes the GEMM's"
    )
    arguments = parser.parse_args()
    size = arguments.size
    a, w = (torch.randn(rows, size, device=arguments.device, dtype=torch.bfloat16) for rows in (1, size))
    batch, h, bias, norm = a[None], a.clone(), a[0].clone(), lowmm.RmsNorm(a[0].clone(), 1e-5)
    int4 = lowmm.pack(lowmm.quantize(w, "int4_g128"), "bf16")
    a8, w8 = lowmm.quantize(a, "fp8_row"), lowmm.pack(lowmm.quantize(w, "fp8_row"), "fp8_row")
    layers = [torch.nn.Linear(size, size, bias=False).to(a) for _ in range(3)]
    lowmm.quantize_model(layers[1], "bf16:int4_g128")
    lowmm.quantize_model(layers[2], "fp8_row")
    calls: dict[str, Callable[[], object]] = {
        "torch.nn.functional.linear": lambda: torch.nn.functional.linear(a, w),
        "torch.nn.functional.linear, with a bias": lambda: torch.nn.functional.linear(a, w, bias),
        "linear, bf16": lambda: lowmm.linear(a, w),
        "linear, bf16:int4_g128, packed": lambda: lowmm.linear(a, int4),
        "linear, fp8_row, packed": lambda: lowmm.linear(a, w8),
        "linear, bf16:int4_g128, with a norm and SwiGLU": lambda: lowmm.linear(
            a, int4, norm=norm, act="silu_mul"
        ),
        "linear, bf16:int4_g128, into its residual": lambda: lowmm.linear(a, int4, residual=h, out=h),
        "rms_norm, fp8_row": lambda: lowmm.rms_norm(a, norm, "fp8_row"),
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
