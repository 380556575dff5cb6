"""Times the four projections of 32 layers of Llama 3.1 8B's shape in a CUDA graph, against torch's BF16."""

import argparse
import statistics

import torch
from torch import nn

import lowmm

LAYERS = 32
# (N, K) of qkv, o, gate_up and down
SHAPES = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))


def make_layers() -> nn.ModuleList:
    settings = {"bias": False, "device": "cuda", "dtype": torch.bfloat16}
    return nn.ModuleList([nn.Linear(k, n, **settings) for _ in range(LAYERS) for n, k in SHAPES])  # type: ignore[arg-type]


def capture(layers: nn.ModuleList, inputs: dict[int, torch.Tensor]) -> torch.cuda.CUDAGraph:
    def run() -> None:
        for layer, (_, k) in zip(layers, SHAPES * LAYERS, strict=True):
            layer(inputs[k])

    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph


def milliseconds(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", nargs="+", default=["bf16", "fp8_row", "bf16:int4_g128"])
    parser.add_argument("--tokens", type=int, default=1)
    arguments = parser.parse_args()

    inputs = {k: torch.randn(arguments.tokens, k, device="cuda", dtype=torch.bfloat16) for _, k in SHAPES}
    stock = make_layers()
    stock_graph = capture(stock, inputs)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {arguments.tokens} tokens")
    for kernel in arguments.kernels:
        before = torch.cuda.memory_allocated()
        layers = make_layers()
        lowmm.quantize_model(layers, kernel)
        held = torch.cuda.memory_allocated() - before
        plain = sum(
            layer.plain().tensor.nbytes
            for layer in layers.modules()
            if isinstance(layer, lowmm.nn.StoredWeight)
        )
        graph = capture(layers, inputs)
        pairs = [(milliseconds(stock_graph), milliseconds(graph)) for _ in range(15)]
        theirs, ours = (statistics.median(times) for times in zip(*pairs, strict=True))
        print(
            f"{kernel}: {ours:.3f} ms against {theirs:.3f} ms, {theirs / ours:.2f}x; "
            f"{held / 1e9:.2f} GB, {held / plain:.3f}x the quantized bytes"
        )
        del layers, graph


if __name__ == "__main__":
    main()
