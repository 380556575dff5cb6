"""Times one of diffusers' autoencoders, by default Wan 2.2's decoder, with random weights on one input."""

import argparse
import copy
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import diffusers
import torch
from torch.profiler import ProfilerActivity, profile

import lowmm

WAN_2_2 = {
    "base_dim": 160,
    "decoder_base_dim": 256,
    "z_dim": 48,
    "is_residual": True,
    "in_channels": 12,
    "out_channels": 12,
    "patch_size": 2,
    "scale_factor_spatial": 16,
}
FLUX = {
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "block_out_channels": (128, 256, 512, 512),
    "layers_per_block": 2,
    "latent_channels": 16,
}
# The class, its settings, and the latent's channels and default size.
MODELS: dict[str, tuple[str, dict[str, Any], int, list[int]]] = {
    "wan2.2": ("AutoencoderKLWan", WAN_2_2, 48, [4, 44, 80]),
    "wan2.1": ("AutoencoderKLWan", {}, 16, [4, 60, 104]),
    "kl": ("AutoencoderKL", FLUX, 16, [128, 128]),
    "hunyuan": ("AutoencoderKLHunyuanVideo", {}, 16, [4, 32, 48]),
}
KERNELS = ("bf16", "fp8_tensor:fp8_row")


def make(name: str, size: list[int] | None = None) -> tuple[Any, torch.Tensor]:
    """The FP32 model and a latent."""
    kind, settings, channels, default_size = MODELS[name]
    torch.manual_seed(0)
    with torch.device("cuda"):
        return getattr(diffusers, kind)(**settings).eval(), torch.randn(1, channels, *(size or default_size))


def call_of(model: Any, x: torch.Tensor, encode: bool = False) -> Callable[[], torch.Tensor]:
    given = x.to(model.dtype)
    return (lambda: model.encode(given).latent_dist.mean) if encode else lambda: model.decode(given).sample


def measure(call: Callable[[], torch.Tensor], runs: int) -> tuple[torch.Tensor, float, float]:
    """The result; the median of the runs after the first, in ms; and the most GB that a run allocates."""
    result, times = call().float(), []
    torch.cuda.reset_peak_memory_stats()
    for _ in range(runs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return (
        result,
        statistics.median(times),
        (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 1e9,
    )


def psnr(result: torch.Tensor, exact: torch.Tensor) -> float:
    error = float((result - exact).square().mean())
    return 10 * math.log10(2**2 / error) if error else math.inf  # pixels lie in [-1, 1]


def print_kernels(call: Callable[[], torch.Tensor], most: int = 12) -> None:
    """Under PDL a kernel starts early and waits, so its time counts from the end of the one before."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize()
    events = [event for event in profiler.events() if event.device_type.name == "CUDA"]
    times: Counter[str] = Counter()
    end = start = min(event.time_range.start for event in events)
    for event in sorted(events, key=lambda event: event.time_range.end):
        times[event.name] += event.time_range.end - max(end, event.time_range.start)
        end = event.time_range.end
    calls = Counter(event.name for event in events)
    print(f"  {len(events)} kernels run for {times.total() / 1e3:.1f} of {(end - start) / 1e3:.1f} ms")
    for name, took in times.most_common(most):
        short = (
            name.replace("(anonymous namespace)::", "")
            .replace("lowmm::cuda::", "")
            .replace("at::native::", "")
        )
        print(f"  {took / 1e3:7.2f} ms {calls[name]:4} x {short.removeprefix('void ')[:110]}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="wan2.2")
    parser.add_argument("--latent", type=int, nargs="+", help="its frames, height and width")
    parser.add_argument("--encode", action="store_true", help="time the encoder, on the decoded video")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, channels-last")
    parser.add_argument("--profile", action="store_true", help="list the kernels that take longest")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()

    stock, x = make(arguments.model, arguments.latent)
    if arguments.encode:
        x = stock.decode(x).sample
    models = {"torch, FP32": stock, "torch, BF16": copy.deepcopy(stock).bfloat16()}
    if arguments.compile:
        models["torch, BF16, compiled"] = compiled(models["torch, BF16"], arguments.encode)
    for kernel in KERNELS:
        models[f"lowmm, {kernel}"] = copy.deepcopy(models["torch, BF16"])
        lowmm.quantize_model(models[f"lowmm, {kernel}"], kernel)

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    exact = None
    for name, model in models.items():
        call = call_of(model, x, arguments.encode)
        result, took, peak = measure(call, arguments.runs)
        exact = result if exact is None else exact
        print(f"{name}: {took:.1f} ms for {list(result.shape)}, {peak:.2f} GB, {psnr(result, exact):.1f} dB")
        if arguments.profile:
            print_kernels(call)


def compiled(stock: Any, encode: bool = False) -> Any:
    model = copy.deepcopy(stock)
    for weight in model.parameters():
        if weight.dim() > 3:
            layout = torch.channels_last if weight.dim() == 4 else torch.channels_last_3d
            weight.data = weight.data.contiguous(memory_format=layout)
    (model.encoder if encode else model.decoder).compile()
    return model


if __name__ == "__main__":
    main()
