"""Times a decoder layer without RoPE and attention: add + norm, qkv, o, add + norm, gate_up, SwiGLU, down.

Eight layers with their own random weights run in one CUDA graph. Prints CSV, with one layer's microseconds.
`fused` calls lowmm.linear. `separate` calls lowmm.quantize and lowmm.gemm, with Inductor's kernels between.
"""

import argparse
import csv
import statistics
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch

import lowmm

LAYERS = 8
EPS = 1e-5
UNSCALED = ("bf16", "fp16")


class Sizes(NamedTuple):
    hidden: int
    intermediate: int  # 0 leaves out the MLP
    qkv: int  # rows
    attended: int  # o's K


LLAMA_8B = Sizes(4096, 14336, 6144, 4096)


class Block(NamedTuple):
    """Attention or the MLP: a norm, two projections and the residual."""

    gain: torch.Tensor
    first: lowmm.PackedTensor
    second: lowmm.PackedTensor
    gated: bool


def packed_weight(n: int, k: int, kernel: str, like: torch.Tensor, awq: bool) -> lowmm.PackedTensor:
    names = [
        ("fp16" if like.dtype == torch.float16 else "bf16") if name in UNSCALED else name
        for name in kernel.split(":")
    ]
    activations, format = names[0], names[-1]
    values = like.new_empty(n, k).normal_(std=k**-0.5)
    if format in UNSCALED:
        return lowmm.pack(values, activations)
    if not (awq and format.startswith("int4")):
        return lowmm.pack(lowmm.quantize(values, format), activations)
    q = lowmm.quantize(values, format, scale_dtype=torch.float16)
    offsets = None
    if q.offsets is not None and q.scales is not None:
        offsets = (q.offsets.float() / q.scales).round() * q.scales  # whole zero points
    return lowmm.pack(lowmm.QuantizedTensor(format, q.shape, q.data, q.scales, offsets=offsets), activations)


def make_blocks(sizes: Sizes, kernel: str, like: torch.Tensor, awq: bool) -> list[Block]:
    hidden, intermediate, qkv, attended = sizes
    return [
        Block(
            like.new_empty(hidden).uniform_(0.5, 1.5),
            packed_weight(rows, hidden, kernel, like, awq),
            packed_weight(hidden, inner, kernel, like, awq),
            gated,
        )
        for _ in range(LAYERS)
        for rows, inner, gated in ((qkv, attended, False), (2 * intermediate, intermediate, True))
        if inner > 0
    ]


def attend(qkv: torch.Tensor, block: Block) -> torch.Tensor:
    """Takes the first columns of qkv for attention's output, which costs no kernel."""
    return qkv[:, : block.second.shape[1]]


def fused(h: torch.Tensor, blocks: Sequence[Block]) -> torch.Tensor:
    for block in blocks:
        norm = lowmm.RmsNorm(block.gain, EPS)
        inner = lowmm.linear(h, block.first, norm=norm, act="silu_mul" if block.gated else None)
        lowmm.linear(inner if block.gated else attend(inner, block), block.second, residual=h, out=h)
    return h


@torch.compile(fullgraph=True, dynamic=False)
def add_norm(h: torch.Tensor, update: torch.Tensor, gain: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    total = h + update
    wide = total.float()
    return total, (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS) * gain).to(h.dtype)


@torch.compile(fullgraph=True, dynamic=False)
def swiglu(gate_up: torch.Tensor) -> torch.Tensor:
    gate, up = gate_up.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def project(x: torch.Tensor, w: lowmm.PackedTensor) -> torch.Tensor:
    return lowmm.gemm(
        x if w.activations in UNSCALED else lowmm.quantize(x, w.activations), w, out_dtype=x.dtype
    )


def separate(
    h: torch.Tensor, update: torch.Tensor, blocks: Sequence[Block]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The hidden state is h + update, before and after. Each norm adds the two."""
    for block in blocks:
        h, x = add_norm(h, update, block.gain)
        inner = project(x, block.first)
        update = project(swiglu(inner) if block.gated else attend(inner, block), block.second)
    return h, update


def median_us(run: Callable[[], object], replays: int) -> float:
    """Of a graph's replays, which are queued back to back so that the GPU does not wait for the host."""
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    for _ in range(3):
        graph.replay()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return 1e3 * statistics.median(float(start.elapsed_time(end)) for start, end in pairwise(events))


def layer_us(mode: str, h: torch.Tensor, blocks: Sequence[Block], replays: int) -> float:
    update = torch.zeros_like(h)
    runs: dict[str, Callable[[], object]] = {
        "fused": lambda: fused(h, blocks),
        "separate": lambda: separate(h, update, blocks),
    }
    return median_us(runs[mode], replays) / LAYERS


def parse_sizes(text: str) -> Sizes:
    sizes = Sizes(*map(int, text.split(",")))
    if sizes.hidden < 1 or sizes.intermediate < 0 or not 0 < sizes.attended <= sizes.qkv:
        raise argparse.ArgumentTypeError(f"{text}: only INTERMEDIATE may be 0, and O_K is at most QKV_ROWS")
    return sizes


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kernels",
        nargs="+",
        default=["bf16:int4_g128", "fp8_row", "fp8_group:fp8_block", "bf16"],
        help="each A:W, or one format for both",
    )
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 64])
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=parse_sizes,
        default=[LLAMA_8B],
        metavar="HIDDEN,INTERMEDIATE,QKV_ROWS,O_K",
        help="by default Llama 3.1 8B's",
    )
    parser.add_argument("--modes", nargs="+", choices=["fused", "separate"], default=["fused", "separate"])
    parser.add_argument("--fp16", action="store_true", help="FP16 wherever BF16 would be")
    parser.add_argument(
        "--awq",
        action="store_true",
        help="INT4 with FP16 scales, and for int4z FP32 offsets, as AWQ loads it",
    )
    parser.add_argument("--replays", type=int, default=25)
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(0)
    # Inductor's kernels are several microseconds quicker when each is compiled for one shape.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = sys.maxsize
    like = torch.empty(0, device="cuda", dtype=torch.float16 if arguments.fp16 else torch.bfloat16)
    setting = (torch.cuda.get_device_name(), "fp16" if arguments.fp16 else "bf16", int(arguments.awq))
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["gpu", "dtype", "awq", *Sizes._fields, "kernel", "tokens", "mode", "block_us"])
    for sizes in arguments.sizes:
        for kernel in arguments.kernels:
            blocks = make_blocks(sizes, kernel, like, arguments.awq)
            for tokens in arguments.tokens:
                h = like.new_empty(tokens, sizes.hidden).normal_()
                for mode in arguments.modes:
                    time = layer_us(mode, h, blocks, arguments.replays)
                    table.writerow([*setting, *sizes, kernel, tokens, mode, f"{time:.2f}"])
                    sys.stdout.flush()
            del blocks


if __name__ == "__main__":
    main()
