"""Times backward passes on a GPU, with random values, beside torch's BF16. Prints CSV, in milliseconds.

step            forward and backward of Llama 3.1 8B's four projections in each recipe, with all quantization
experts         the same for transformers' layer of 8 experts of DeepSeek-V3's size, 2 for each token
wgrad           one weight gradient of those experts alone, with equal groups. Its BF16 is lowmm's
wgrad_uneven    the same with random routing
frozen          forward and backward of the four projections by linear(), with frozen quantized weights
frozen_experts  the same for Mixtral 8x7B's experts by moe()

Calls are eager, so the host's time counts. The variants take turns, since the GPU's clock drifts.
"""

import argparse
import csv
import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import lowmm

Variants = dict[str, Callable[[], object]]  # the first is BF16

RECIPES = ("fp8_tensor", "fp8_row", "fp8_group:fp8_block")
FROZEN = ("bf16:int4_g128", "bf16:mxfp4", "fp8_row:fp8_row")
PROJECTIONS = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))  # N and K
EXPERTS, TOP_K, HIDDEN, INTERMEDIATE = 8, 2, 7168, 2048
DEVICE = "cuda"


def normal(*shape: int, std: float = 1.0) -> torch.Tensor:
    return torch.empty(shape, device=DEVICE, dtype=torch.bfloat16).normal_(std=std)


def packed(weight: torch.Tensor, kernel: str) -> lowmm.PackedTensor:
    activations, _, format = kernel.partition(":")
    return lowmm.pack(lowmm.quantize(weight.detach(), format), activations)


def passes(
    layers: list[Any], inputs: list[torch.Tensor], gradients: list[torch.Tensor]
) -> Callable[[], object]:
    """Forward through each layer with its own input, and back to the inputs and to any parameters."""
    trained = [p for layer in layers if isinstance(layer, nn.Module) for p in layer.parameters()]
    return lambda: torch.autograd.grad(
        [layer(x) for layer, x in zip(layers, inputs, strict=True)], [*inputs, *trained], gradients
    )


def projections(tokens: int) -> tuple[list[torch.Tensor], list[torch.Tensor], list[torch.Tensor]]:
    """Weights, inputs, and the results' gradients."""
    weights = [normal(n, k, std=k**-0.5) for n, k in PROJECTIONS]
    inputs = [normal(tokens, k).requires_grad_() for _, k in PROJECTIONS]
    return weights, inputs, [normal(tokens, n) for n, _ in PROJECTIONS]


def step(tokens: int) -> Variants:
    weights, *data = projections(tokens)

    def variant(recipe: str | None, fast_accum: bool = False) -> Callable[[], object]:
        layers = [nn.Linear(w.shape[1], w.shape[0], bias=False, device="meta") for w in weights]
        for layer, weight in zip(layers, weights, strict=True):
            layer.weight = nn.Parameter(weight)
            if recipe:
                lowmm.training.convert(layer, recipe, fast_accum=fast_accum)
        return passes(layers, *data)

    variants = {"bf16": variant(None)} | {recipe: variant(recipe) for recipe in RECIPES}
    return variants | {f"{recipe} fast_accum": variant(recipe, fast_accum=True) for recipe in RECIPES[:2]}


def routed(tokens: int, hidden: int, intermediate: int) -> tuple[Callable[[], Any], list[torch.Tensor]]:
    """A maker of transformers' layers that share their weights, and their inputs."""
    from transformers.models.mixtral.modeling_mixtral import MixtralConfig, MixtralExperts

    sizes = {"hidden_size": hidden, "intermediate_size": intermediate, "num_local_experts": EXPERTS}
    config = MixtralConfig(**sizes, experts_implementation="grouped_mm")
    weights = [
        normal(EXPERTS, n, k, std=k**-0.5) for n, k in ((2 * intermediate, hidden), (hidden, intermediate))
    ]

    def make() -> Any:
        with torch.device("meta"):
            layer = MixtralExperts(config)
        layer.gate_up_proj, layer.down_proj = map(nn.Parameter, weights)
        return layer

    best, ids = normal(tokens, EXPERTS).topk(TOP_K)
    return make, [normal(tokens, hidden).requires_grad_(), ids, best.softmax(-1).requires_grad_()]


def routed_passes(layer: Any, inputs: list[torch.Tensor]) -> Callable[[], object]:
    trained = [*inputs[::2], *(layer.parameters() if isinstance(layer, nn.Module) else ())]
    gradient = inputs[0].detach().flip(0)
    return lambda: torch.autograd.grad(layer(*inputs), [t for t in trained if t.requires_grad], gradient)


def experts(tokens: int) -> Variants:
    make, inputs = routed(tokens, HIDDEN, INTERMEDIATE)
    layers = {name: make() for name in ("bf16", *RECIPES)}
    for recipe in RECIPES:
        lowmm.training.convert(layers[recipe], recipe)
    return {name: routed_passes(layer, inputs) for name, layer in layers.items()}


def wgrad(rows: int, even: bool = True) -> Variants:
    x, gradient = normal(rows, HIDDEN), normal(rows, INTERMEDIATE)
    ids = (
        torch.arange(rows, device=DEVICE) % EXPERTS
        if even
        else torch.randint(EXPERTS, (rows,), device=DEVICE)
    )
    sizes = ids.bincount(minlength=EXPERTS)
    a, w = (lowmm.quantize_transposed(t, None, "fp8_group", group_sizes=sizes)[1] for t in (gradient, x))
    padded = (sizes + 127) // 128 * 128
    return {
        "bf16": lambda: lowmm.grouped_gemm(gradient.T, x.T, k_sizes=sizes),
        "fp8_group": lambda: lowmm.grouped_gemm(a, w, k_sizes=padded),
    }


def frozen(tokens: int) -> Variants:
    weights, *data = projections(tokens)
    variants = {"bf16": passes([lambda x, w=w: nn.functional.linear(x, w) for w in weights], *data)}
    for kernel in FROZEN:
        quantized = [packed(weight, kernel) for weight in weights]
        variants[kernel] = passes([lambda x, w=w: lowmm.linear(x, w) for w in quantized], *data)
    return variants


def frozen_experts(tokens: int) -> Variants:
    make, inputs = routed(tokens, PROJECTIONS[-1][0], PROJECTIONS[-1][1])
    layer = make().requires_grad_(False)
    variants = {"bf16": routed_passes(layer, inputs)}
    for kernel in FROZEN:
        weights = [packed(weight, kernel) for weight in (layer.gate_up_proj, layer.down_proj)]
        variants[kernel] = routed_passes(
            lambda x, ids, shares, w=weights: lowmm.moe(x, ids, shares, *w, activations=w[0].activations),
            inputs,
        )
    return variants


# Each kind of work, and its tokens or rows.
WORK: dict[str, tuple[Callable[[int], Variants], int]] = {
    "step": (step, 8192),
    "experts": (experts, 16384),
    "wgrad": (wgrad, 32768),
    "wgrad_uneven": (functools.partial(wgrad, even=False), 32768),
    "frozen": (frozen, 4096),
    "frozen_experts": (frozen_experts, 4096),
}


def median_ms(variants: Variants, samples: int, calls: int, rest: float) -> dict[str, float]:
    """A sample times some calls in a row, after one that is not timed."""
    times: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(samples):
        for name, run in variants.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            time.sleep(rest)
            run()
            start.record()
            for _ in range(calls):
                run()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end) / calls)
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--tokens", type=int, help="by default 8192 for step, and 4096 for frozen weights")
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--calls", type=int, default=4, help="in each sample")
    parser.add_argument("--rest", type=float, default=0, help="seconds before each sample, to cool the GPU")
    arguments = parser.parse_args()
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["gpu", "work", "tokens", "kernel", "ms", "over_bf16", "tflops"])
    for work in arguments.work:
        torch.manual_seed(0)
        make, tokens = WORK[work][0], arguments.tokens or WORK[work][1]
        per_token = {"step": 6 * sum(n * k for n, k in PROJECTIONS)}
        per_token |= dict.fromkeys(("wgrad", "wgrad_uneven"), 2 * HIDDEN * INTERMEDIATE)
        times = median_ms(make(tokens), arguments.samples, arguments.calls, arguments.rest)
        for name, ms in times.items():
            tflops = f"{per_token[work] * tokens / ms / 1e9:.0f}" if work in per_token else ""
            table.writerow(
                [
                    torch.cuda.get_device_name(),
                    work,
                    tokens,
                    name,
                    f"{ms:.3f}",
                    f"{times['bf16'] / ms:.2f}",
                    tflops,
                ]
            )
        sys.stdout.flush()


if __name__ == "__main__":
    main()
