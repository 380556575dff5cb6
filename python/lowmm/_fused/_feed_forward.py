"""An MLP as two calls: the norm, first layers and activation; then the last layer and the residual."""

import itertools
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from lowmm._fused._module import (
    Child,
    Fusion,
    fused_linear,
    is_inference,
    original,
    with_residual,
)
from lowmm._fused._projections import Projections, is_linear, join_layers, joined_layers, project_and_add
from lowmm._fused._samples import Recorder, random, result_of, same, stand_in
from lowmm._norm import RmsNorm
from lowmm.nn import QuantizedLinear
from lowmm.nn._activations import Activation, recognize, samples, side_by_side


@dataclass(frozen=True)
class FeedForward(Fusion):
    firsts: tuple[str, ...]  # the gate and up layers, or one layer
    activation: Activation
    last: str | None
    others: tuple[Child, ...]  # the activation's module, and dropout
    in_training: bool = False  # whether the module computes the same in training mode
    projections: Projections | None = None  # what remains when the activation cannot be fused

    @classmethod
    def find(cls, module: nn.Module) -> "FeedForward | None":
        shapes = {name: _shape(child) for name, child in module.named_children() if is_linear(child)}
        others = [name for name, _ in module.named_children() if name not in shapes]
        if not 1 <= len(shapes) <= 3 or module._parameters or module._buffers:
            return None
        if any(_has_state(module.get_submodule(name)) for name in others):
            return None
        for names in itertools.permutations(shapes):
            firsts, last = (names[:-1], names[-1]) if len(names) > 1 else (names, None)
            if activation := _activation(module, shapes, firsts, last, False):
                in_training = _activation(module, shapes, firsts, last, True) == activation
                projections = Projections.find(module, firsts)
                children = tuple(Child.of(module, name) for name in others)
                return cls(firsts, activation, last, children, in_training, projections)
        return None

    def describe(self, module: nn.Module) -> str:
        return " + ".join([*self.firsts, self.activation.act]) if joined_layers(module, self.firsts) else ""

    def join(self, module: nn.Module) -> None:
        join_layers(module, self.firsts)

    def run(
        self, module: Any, norm: RmsNorm | None, residual: torch.Tensor | None, /, *args: Any, **kwargs: Any
    ) -> Any:
        x = args[0] if len(args) == 1 and not kwargs else None
        found = joined_layers(module, self.firsts) if x is not None and self.holds(module, x) else None
        if found is None or x is None:
            if self.projections is not None:
                return self.projections.run(module, norm, residual, *args, **kwargs)
            return original(module, norm, residual, *args, **kwargs)
        inner = fused_linear(x, *found, norm, self.activation)
        if self.last is None:
            return with_residual(inner, residual)
        return project_and_add(module._modules[self.last], inner, residual)

    def holds(self, module: Any, x: torch.Tensor) -> bool:
        for child in self.others:
            if not child.can_be_bypassed(module):
                return False
            if not self.in_training and module._modules[child.name].training:
                return False
        return is_inference(x) and (self.in_training or not module.training)


def _shape(layer: Any) -> tuple[int, int]:
    layer = getattr(layer, "base_layer", layer)
    n, k = (
        layer.quantized.shape
        if isinstance(layer, QuantizedLinear)
        else QuantizedLinear.oriented(layer, layer.weight).shape
    )
    return n, k


def _has_state(module: nn.Module) -> bool:
    return bool(module._parameters or module._buffers or module._modules)


def _activation(
    module: nn.Module,
    shapes: dict[str, tuple[int, int]],
    firsts: tuple[str, ...],
    last: str | None,
    training: bool,
) -> Activation | None:
    """The activation by which the module is last(activation(firsts(x))), if it is."""
    n, k = shapes[firsts[0]]
    if any(shapes[name] != (n, k) for name in firsts):
        return None
    width = n if last is None else shapes[last][1]
    gate, up = (values[None] for values in samples(width))
    trials: list[tuple[list[torch.Tensor], torch.Tensor | None, bool]] = []
    if width == n:
        trials = [([gate, up], up, False)] if len(firsts) == 2 else [([gate], None, False)]
    elif 2 * width == n and len(firsts) == 1:
        trials = [([side_by_side(gate, up, interleaved)], up, interleaved) for interleaved in (False, True)]

    x = 100 * random(*gate.shape[:-1], k)
    for outputs, factor, interleaved in trials:
        results = dict(zip(firsts, outputs, strict=True))
        if last is not None:
            results[last] = 100 * random(*gate.shape[:-1], shapes[last][0], seed=1)
        layers = {name: Recorder(lambda _, y=y: y.clone()) for name, y in results.items()}  # type: ignore[misc]
        inner = result_of(stand_in(module, layers, training), x)
        if any(len(layer.calls) != 1 or len(layer.calls[0]) != 1 for layer in layers.values()):
            return None
        if not all(same(layers[name].calls[0][0], x) for name in firsts):
            return None
        if last is not None:
            inner = layers[last].calls[0][0] if same(inner, results[last]) else None
        if isinstance(inner, torch.Tensor) and (found := recognize(inner, gate, factor, module, interleaved)):
            return found
    return None
