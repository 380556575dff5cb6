"""Times a model's expert layer through lowmm.moe, with random weights. Prints CSV, in microseconds.

One CUDA graph holds calls with different routings, so that the experts of few tokens are cold. Under `skewed`
routing an expert's odds are 1 / its rank, and each call ranks the experts anew.
"""

import argparse
import csv
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import lowmm


class Model(NamedTuple):
    experts: int  # on this GPU
    all_experts: int
    top_k: int
    hidden: int
    intermediate: int
    gpt_oss: bool = False  # with biases, interleaved rows and its own SwiGLU


MODELS = {
    "qwen3": Model(128, 128, 8, 2048, 768),
    "gpt_oss": Model(32, 32, 4, 2880, 2880, gpt_oss=True),
    "deepseek_rank": Model(32, 256, 8, 7168, 2048),
    "mixtral": Model(8, 8, 2, 4096, 14336),
}


def packed_experts(model: Model, kernel: str, device: str) -> list[lowmm.PackedTensor]:
    activations, _, format = kernel.partition(":")
    shapes = ((2 * model.intermediate, model.hidden), (model.hidden, model.intermediate))
    values = (
        torch.empty(model.experts, n, k, device=device, dtype=torch.bfloat16).normal_(std=k**-0.5)
        for n, k in shapes
    )
    return [lowmm.pack(lowmm.quantize(w, format or activations), activations) for w in values]


def draw_logits(model: Model, tokens: int, skewed: bool, device: str) -> torch.Tensor:
    """[call, token, expert]. With Gumbel noise, the top k are a draw by the experts' odds."""
    calls = 16 if tokens <= 128 else 4
    logits = -torch.empty(calls, tokens, model.all_experts, device=device).exponential_().log()
    if skewed:
        logits -= (1 + torch.rand(calls, 1, model.all_experts, device=device).argsort(-1)).log()
    if tokens == 1:  # the calls take the experts in turn
        order = torch.randperm(model.all_experts, device=device)
        turns = torch.arange(calls * model.top_k, device=device).view(calls, 1, -1) % model.all_experts
        logits.scatter_add_(-1, order[turns], torch.full_like(logits, 30))
    return logits


def layer_calls(
    model: Model, weights: list[lowmm.PackedTensor], logits: torch.Tensor, from_logits: bool
) -> list[Callable[[], torch.Tensor]]:
    options: dict[str, Any] = {"activations": weights[0].activations}
    if model.gpt_oss:
        first, second = (logits.new_empty(w.shape[:2]).normal_(std=0.1).bfloat16() for w in weights)
        options |= {"swiglu": "clamped", "interleaved": True, "gate_up_bias": first, "down_bias": second}
    if model.experts < model.all_experts:
        every = torch.arange(model.all_experts, device=logits.device, dtype=torch.int32)
        options["expert_map"] = every.where(every < model.experts, -1)

    def call_for(own: torch.Tensor) -> Callable[[], torch.Tensor]:
        x = own.new_empty(len(own), model.hidden, dtype=torch.bfloat16).normal_(
            generator=torch.Generator(own.device)
        )
        best, ids = own.topk(model.top_k)
        router: tuple[torch.Tensor, Any] = (ids.int(), best.softmax(-1))
        if from_logits:
            router = (own, lowmm.Routing(model.top_k, renormalize=True))
        return lambda: lowmm.moe(x, *router, weights[0], weights[1], **options)

    return [call_for(own) for own in logits]


def median_us(calls: list[Callable[[], torch.Tensor]], replays: int) -> float:
    """Each timed replay follows another. A rest between them keeps the GPU off its power limit."""
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    samples = []
    for _ in range(replays):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(float(start.elapsed_time(end)))
        time.sleep(min(0.02, 2e-3 * samples[-1]))
    return 1e3 * statistics.median(samples) / len(calls)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["qwen3"])
    kernels = ["bf16:int4_g128", "bf16:mxfp4", "fp8_group:fp8_block", "bf16"]
    parser.add_argument("--kernels", nargs="+", default=kernels, help="each A:W, or one format for both")
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128, 4096])
    parser.add_argument("--routings", nargs="+", choices=["even", "skewed"], default=["even"])
    parser.add_argument("--inputs", nargs="+", choices=["ids", "logits"], default=["ids"])
    parser.add_argument("--replays", type=int, default=7)
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["gpu", "model", "kernel", "routing", "input", "tokens", "experts_us"])
    for name in arguments.models:
        for kernel in arguments.kernels:
            weights = packed_experts(MODELS[name], kernel, "cuda")
            for routing in arguments.routings:
                for tokens in arguments.tokens:
                    torch.manual_seed(tokens)
                    logits = draw_logits(MODELS[name], tokens, routing == "skewed", "cuda")
                    for given in arguments.inputs:
                        calls = layer_calls(MODELS[name], weights, logits, given == "logits")
                        us = median_us(calls, arguments.replays)
                        table.writerow(
                            [torch.cuda.get_device_name(), name, kernel, routing, given, tokens, f"{us:.1f}"]
                        )
                        sys.stdout.flush()


if __name__ == "__main__":
    main()
