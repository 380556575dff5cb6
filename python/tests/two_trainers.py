"""Takes a step under DDP and under FSDP2, in two processes, and compares with both batches in one."""

import copy
import sys

import pytest
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import lowmm


class Experts(nn.Module):
    """With the attributes of transformers' experts, which take long to import."""

    has_gate, is_transposed = True, False

    def __init__(self):
        super().__init__()
        self.gate_up_proj, self.down_proj = (nn.Parameter(torch.randn(4, 32, k)) for k in (32, 16))

    def _apply_gate(self, hidden):
        return hidden[:, :16].tanh() * hidden[:, 16:]

    def forward(self, x, ids, weights):
        raise NotImplementedError


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.experts = nn.Linear(32, 32), Experts()

    def forward(self, x):
        return self.experts(self.first(x), x[..., :4].argsort()[..., :2], x[..., :2]).square().mean()


def sharded(model):
    mesh = init_device_mesh("cpu", (2,))
    for module in (model.first, model.experts, model):
        fully_shard(module, mesh=mesh)
    with pytest.raises(ValueError, match="before fully_shard"):
        lowmm.training.convert(model, "fp8_row")
    return model


def check(rank, root):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.distributed.init_process_group("gloo", f"file://{root}/store", rank=rank, world_size=2)
    for recipe in ("fp8_tensor", "fp8_row", "fp8_group:fp8_block"):
        alone, batches = Model(), torch.randn(2, 3, 8, 32)
        assert len(lowmm.training.convert(alone, recipe).converted) == 2
        models = [wrap(copy.deepcopy(alone)) for wrap in (nn.parallel.DistributedDataParallel, sharded)]
        (sum(map(alone, batches)) / 2).backward()
        for model in models:
            model(batches[rank]).backward()
            for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
                gradient = ours.grad.full_tensor() if model is models[1] else ours.grad
                torch.testing.assert_close(gradient, expected.grad)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(check, (sys.argv[1],), nprocs=2, start_method="fork")
