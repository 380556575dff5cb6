"""A gated MLP with INT4 weights, split among processes: NCCL with a GPU for each, and otherwise gloo.

torchrun --nproc-per-node 2 tensor_parallel.py
"""

import os

import torch
import torch.distributed as dist

import lowmm

HIDDEN, INNER = 512, 2048


def mlp(x: torch.Tensor, gate_up: lowmm.PackedTensor, down: lowmm.PackedTensor) -> torch.Tensor:
    gate, up = lowmm.gemm(x, gate_up).chunk(2, dim=-1)
    # In FP32, so that the ranks' partial results are rounded only after the all-reduce.
    return lowmm.gemm(torch.nn.functional.silu(gate) * up, down, out_dtype=torch.float32)


def main() -> None:
    gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) and not lowmm.why_unavailable(
        "cuda"
    )
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if gpus else "cpu")
    dist.init_process_group("nccl" if gpus else "gloo", device_id=device if gpus else None)
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)  # every rank draws the same weights, as if it had read them from a checkpoint
    shapes = ((INNER, HIDDEN), (INNER, HIDDEN), (HIDDEN, INNER))
    gate, up, down = (lowmm.quantize(torch.randn(shape).bfloat16() / 32, "int4_g128") for shape in shapes)
    x = torch.randn(8, HIDDEN).to(device, torch.bfloat16)

    def on_device(weights: lowmm.QuantizedTensor) -> lowmm.PackedTensor:
        return lowmm.pack(weights.to(device), "bf16")

    # Gate and up are split by rows and down along K, so ranks share nothing until the all-reduce.
    my_gate_up = lowmm.cat([gate.chunk(ranks)[rank], up.chunk(ranks)[rank]])
    y = mlp(x, on_device(my_gate_up), on_device(down.chunk(ranks, dim=1)[rank]))
    dist.all_reduce(y)

    whole = mlp(x, on_device(lowmm.cat([gate, up])), on_device(down))
    error = float((y - whole).norm() / whole.norm())
    if rank == 0:
        print(f"{ranks} ranks over {dist.get_backend()}: {error:.1e} from the whole layer")
    dist.destroy_process_group()
    if not error < 4e-3:
        raise SystemExit("the split layer is wrong")


if __name__ == "__main__":
    main()
