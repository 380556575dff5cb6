"""Learns what a module computes by running a stand-in for it on samples, on the CPU."""

import inspect
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from lowmm.nn._activations import numbers_of

_NOT_COPIED = {*vars(nn.Module()), "forward", "_old_forward", "_hf_hook"}


class Recorder(nn.Module):
    """Takes a child's place: notes its arguments, and gives a prepared result."""

    def __init__(self, result: Callable[[torch.Tensor], Any]) -> None:
        super().__init__()
        self.result = result
        self.calls: list[list[Any]] = []

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        self.calls.append([value.clone() if isinstance(value, torch.Tensor) else value for value in given])
        return self.result(given[0])


def random(*shape: int, seed: int = 0) -> torch.Tensor:
    generator = torch.Generator("cpu").manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def stand_in(module: nn.Module, children: Mapping[str, nn.Module], training: bool = False) -> Any:
    """A module of the same class and settings, with no hooks, random FP32 tensors and these children."""
    copy = object.__new__(getattr(module, "_original_class", type(module)))
    nn.Module.__init__(copy)
    vars(copy).update({name: value for name, value in vars(module).items() if name not in _NOT_COPIED})
    copy.training = training
    for name, tensor in (module._parameters | module._buffers).items():
        seed = zlib.crc32(name.encode())
        copy._buffers[name] = None if tensor is None else 0.1 * random(*tensor.shape, seed=seed)
    for name, child in module.named_children():
        copy._modules[name] = children[name] if name in children else stand_in(child, {}, training)
    return copy


def result_of(module: Any, x: torch.Tensor) -> Any:
    """None if the module does not take just one input, or fails on it, as any code may on a stand-in."""
    try:
        if len(inspect.signature(module.forward).parameters) != 1:
            return None
        with torch.no_grad(), torch.random.fork_rng([]), torch.autocast("cpu", enabled=False):
            return module.forward(x.clone())
    except Exception:
        return None


def same(actual: object, expected: torch.Tensor) -> bool:
    if not isinstance(actual, torch.Tensor) or actual.shape != expected.shape:
        return False
    return torch.allclose(actual.float(), expected, rtol=1e-5, atol=1e-6)


def rms_norm_settings(module: nn.Module) -> tuple[float, float] | None:
    """The eps and the gain's offset, if the module is an RMSNorm over its whole `weight`."""
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    if list(tensors) != ["weight"] or tensors["weight"].dim() != 1 or module._modules:
        return None
    copy = stand_in(module, {})
    sizes = torch.tensor([10, 1e-2, 1e-3, 1e-4], dtype=torch.float32, device="cpu")  # eps shows in small rows
    x = (random(2, 4, len(copy.weight)) + 0.5) * sizes[:, None]
    actual = result_of(copy, x)
    for eps in numbers_of(module, "eps"):
        for offset in (0.0, 1.0):
            if same(actual, x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * (copy.weight + offset)):
                return eps, offset
    return None
