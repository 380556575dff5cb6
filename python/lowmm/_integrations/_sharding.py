"""Quantized layers under transformers' tensor parallelism, which makes DTensors of the parameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from lowmm._join import cat
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError


def is_sharded(parameter: torch.Tensor) -> bool:
    return hasattr(parameter, "placements")


def local_shard(
    name: str, weight: QuantizedWeight, meta: Any, oriented: Callable[[torch.Tensor], torch.Tensor]
) -> QuantizedWeight:
    """This rank's part of a weight, as the DTensor `meta` places the parameter."""
    axes = list(oriented(torch.empty(tuple(range(meta.dim())), device="meta")).shape)
    tensor, order = weight.tensor, weight.order
    for mesh_dim, placement in enumerate(meta.placements):
        if placement.is_replicate():
            continue
        dim = axes.index(placement.dim % meta.dim())
        ranks, rank = meta.device_mesh.size(mesh_dim), meta.device_mesh.get_local_rank(mesh_dim)
        runs = getattr(placement, "split_factor", 1)  # a joined gate and up are each divided
        try:
            if dim == tensor.ndim - 1 and order is not None:
                raise ValueError("its act-order scatters each rank's columns")
            if runs > 1 and dim != tensor.ndim - 2:
                raise ValueError("the plan gives each rank several runs of its columns")
            pieces = tensor.chunk(runs * ranks, dim)[rank::ranks]
        except ValueError as error:
            raise CheckpointError(f"{name}: cannot be divided among {ranks} ranks: {error}") from None
        tensor = cat(pieces) if runs > 1 else pieces[0]
        if order is not None and dim < tensor.ndim - 2:
            order = order.chunk(ranks)[rank]
    return replace(weight, tensor=tensor, order=order)


def keep_sharded(layer: nn.Module, meta: Any, is_experts: bool, device: torch.device) -> None:
    """Tells the wrapper that transformers has put around `forward` how to treat the layer."""
    from torch.distributed.tensor import DTensor, Shard

    vars(layer)["_hf_quantized_needs_local_tp"] = True
    if is_experts:  # the ranks' results are summed only if the layer has a sharded parameter
        local, mesh = torch.zeros(1, dtype=torch.uint8, device=device), meta.device_mesh
        sharded = DTensor.from_local(local, mesh, [Shard(0)] * mesh.ndim, run_check=False)
        layer.register_parameter("shard", nn.Parameter(sharded, requires_grad=False))
