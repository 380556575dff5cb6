"""Times diffusers' AutoencoderKLWan in Wan 2.2's size, with random weights, on one latent."""

import argparse
import copy
import math
import statistics
import time
from typing import Any

import torch
from diffusers import AutoencoderKLWan

import lowmm

WAN_2_2 = {
    "base_dim": 160,
    "decoder_base_dim": 256,
    "z_dim": 48,
    "dim_mult": [1, 2, 4, 4],
    "num_res_blocks": 2,
    "temperal_downsample": [False, True, True],
    "is_residual": True,
    "in_channels": 12,
    "out_channels": 12,
    "patch_size": 2,
}


def decode(model: Any, latent: torch.Tensor, runs: int) -> tuple[torch.Tensor, float]:
    """The video, and the median of the runs after the first, in milliseconds."""
    times = []
    for _ in range(runs + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        video = model.decode(latent.to(model.dtype)).sample
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return video.float(), statistics.median(times[1:])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latent", type=int, nargs=3, default=[4, 44, 80])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    with torch.device("cuda"):
        stock = AutoencoderKLWan(**WAN_2_2).eval()
        latent = torch.randn(1, 48, *arguments.latent)
    models = {"torch, FP32": stock, "torch, BF16": copy.deepcopy(stock).bfloat16()}
    for kernel in ("bf16", "fp8_tensor:fp8_row"):
        models[f"lowmm, {kernel}"] = copy.deepcopy(models["torch, BF16"])
        lowmm.quantize_model(models[f"lowmm, {kernel}"], kernel)

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    exact = None
    for name, model in models.items():
        video, took = decode(model, latent, arguments.runs)
        exact = video if exact is None else exact
        error = float((video - exact).square().mean())
        psnr = 10 * math.log10(2**2 / error) if error else math.inf  # pixels lie in [-1, 1]
        print(f"{name}: {took:.0f} ms for {list(video.shape)}, PSNR {psnr:.1f} dB against FP32", flush=True)


if __name__ == "__main__":
    main()
