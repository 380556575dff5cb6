"""A mixture of experts as its norm, its router's GEMM, and one moe() call with routing and residual."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from lowmm._fused._feed_forward import FeedForward
from lowmm._fused._module import (
    Child,
    Fused,
    Fusion,
    fits,
    is_bare_linear,
    is_inference,
    normalized,
    original,
    with_residual,
)
from lowmm._fused._samples import Recorder, random, result_of, same, stand_in
from lowmm._linear import linear
from lowmm._norm import RmsNorm
from lowmm._routing import Routing, Scoring, route
from lowmm.nn import QuantizedExperts, StoredWeight
from lowmm.nn._linear import bias_of
from lowmm.nn._stacked import shared_experts_of, stack, unstack

_TOKENS = 64
_SCORINGS: tuple[Scoring, ...] = ("softmax", "sigmoid", "topk_softmax")


@dataclass(frozen=True)
class _Rule:
    """A Routing without its tensor, which it names: in the router, or else in the mixture."""

    top_k: int
    scoring: Scoring
    renormalize: bool
    bias: tuple[bool, str] | None
    groups: int
    top_groups: int
    scale: float = 1.0

    def routing(self, module: Any, router: Any) -> Routing:
        bias = None if self.bias is None else getattr(router if self.bias[0] else module, self.bias[1])
        settings = {"groups": self.groups, "top_groups": self.top_groups}
        return Routing(
            self.top_k, self.scoring, renormalize=self.renormalize, bias=bias, scale=self.scale, **settings
        )


@dataclass(frozen=True)
class Mixture(Fusion):
    router: Child
    experts: Child
    rule: _Rule
    shared: Child | None  # the expert of every token
    shared_gate: str | None  # the layer whose sigmoid weighs it
    returns_weights: bool
    flattens: bool  # whether those two are given a matrix, which their hooks would see

    @classmethod
    def find(cls, module: nn.Module) -> "Mixture | None":
        children = dict(module.named_children())
        experts = [name for name, child in children.items() if isinstance(child, QuantizedExperts)]
        if len(experts) != 1:
            return None
        count, _, width = children[experts[0]].quantized_gate_up.shape  # type: ignore[misc]
        shapes = {
            name: tuple(weight.shape)
            for name, child in children.items()
            if not child._modules and type(weight := child._parameters.get("weight")) is nn.Parameter
        }
        routers = [name for name, shape in shapes.items() if shape == (count, width)]
        gates = [name for name, shape in shapes.items() if shape == (1, width)]
        shared = [name for name in children if name not in (*experts, *routers, *gates)]
        if len(routers) != 1 or not len(gates) <= len(shared) <= 1:
            return None
        found = _sample(module, width, routers[0], experts[0], shared, gates)
        if found is None:
            return None
        router, routed = Child.of(module, routers[0]), Child.of(module, experts[0])
        beside = Child.of(module, shared[0]) if shared else None
        return cls(router, routed, found[0], beside, gates[0] if gates else None, *found[1:])

    def describe(self, module: nn.Module) -> str:
        return " + ".join(["routing", self.experts.name, *([self.shared.name] if self.shared else [])])

    def join(self, module: nn.Module) -> None:
        weights = self._stackable(module)
        if weights is not None and stack(*weights):
            return
        unstack(*[each for each in module.modules() if isinstance(each, StoredWeight)])
        shared = None if self.shared is None else module._modules.get(self.shared.name)
        if isinstance(shared, Fused):
            shared._fusion.join(shared)

    def _stackable(self, module: Any) -> tuple[list[StoredWeight], list[StoredWeight]] | None:
        """The first and the last projection's weights, if the shared expert computes as the others do."""
        if self.shared is None or not all(c.can_be_bypassed(module) for c in (self.shared, self.experts)):
            return None
        shared, experts = module._modules[self.shared.name], module._modules[self.experts.name]
        mlp = shared._fusion if isinstance(shared, Fused) else None
        if not isinstance(mlp, FeedForward) or mlp.last is None or mlp.activation != experts._activation:
            return None
        layers = [shared._modules[name] for name in (*mlp.firsts, mlp.last)]
        if not all(is_bare_linear(layer) and bias_of(layer) is None for layer in layers):
            return None
        if mlp.activation.interleaved or any(bias is not None for bias in experts._biases()):
            return None
        *firsts, last = [layer._modules["quantized"] for layer in layers]
        return [experts.quantized_gate_up, *firsts], [experts.quantized_down, last]

    def run(
        self, module: Any, norm: RmsNorm | None, residual: torch.Tensor | None, /, *args: Any, **kwargs: Any
    ) -> Any:
        if len(args) != 1 or kwargs or not self._holds(module, args[0]):
            return original(module, norm, residual, *args, **kwargs)
        x = normalized(args[0], norm)
        router, experts = module._modules[self.router.name], module._modules[self.experts.name]
        weight, bias = router._parameters["weight"], router._parameters.get("bias")
        if weight.dtype == x.dtype:
            logits = linear(x, weight, bias, out_dtype=torch.float32)
        else:
            logits = nn.functional.linear(x.float(), weight.float(), None if bias is None else bias.float())

        added, later = (
            (residual, None) if residual is None or fits(residual, x, x.shape[-1]) else (None, residual)
        )
        options = self._shared_options(module, x)
        if self.shared is not None and not options:
            added = self._with_shared(module, self.shared, x, added)
        options |= {"residual": added, "out_dtype": x.dtype}
        routing = self.rule.routing(module, router)
        if not self.returns_weights:
            return with_residual(experts.moe(x, logits, routing, **options), later)
        ids, weights = route(logits, routing)
        result = experts.moe(x, ids, weights, **options)
        return with_residual(result, later), weights.flatten(0, -2).to(x.dtype)

    def _holds(self, module: Any, x: torch.Tensor) -> bool:
        if module.training or not is_inference(x):  # routers add noise in training
            return False
        if not self.router.can_be_bypassed(module) or not self.experts.can_be_bypassed(module):
            return False
        experts = module._modules[self.experts.name]
        return bool(experts.is_one_call()) and experts._modules["quantized_gate_up"]._buffers["order"] is None

    def _shared_options(self, module: Any, x: torch.Tensor) -> dict[str, Any]:
        """moe()'s keywords for the shared expert, or none if that must run by itself."""
        weights = self._stackable(module)
        count = 0 if weights is None else shared_experts_of(*weights)
        shared = module._modules[self.shared.name] if count and self.shared else None
        if shared is None or not shared._fusion.holds(shared, x):
            return {}
        if self.shared_gate is None:
            return {"shared_experts": count}
        gate = module._modules[self.shared_gate](x.flatten(0, -2) if self.flattens else x)
        return {"shared_experts": count, "shared_weights": gate.sigmoid().view(x.shape[:-1])}

    def _with_shared(self, module: Any, child: Child, x: torch.Tensor, residual: torch.Tensor | None) -> Any:
        shared = module._modules[child.name]
        shape = x.shape
        if self.flattens:
            x, residual = x.flatten(0, -2), None if residual is None else residual.flatten(0, -2)
        if self.shared_gate is not None:
            result = with_residual(module._modules[self.shared_gate](x).sigmoid() * shared(x), residual)
        elif isinstance(shared, Fused) and child.can_be_bypassed(module):
            result = shared._fusion.run(shared, None, residual, x)
        else:
            result = with_residual(shared(x), residual)
        return result.view(shape)


def _sample(
    module: nn.Module, width: int, router: str, experts: str, shared: list[str], gates: list[str]
) -> tuple[_Rule, bool, bool] | None:
    """The `rule`, `returns_weights` and `flattens`, if the module is such a mixture."""
    x = 20 * width**-0.5 * random(1, _TOKENS, width)  # the stand-in's router then gives logits around 2
    outputs = {name: random(1, _TOKENS, width, seed=seed) for seed, name in enumerate((experts, *shared), 1)}
    outputs |= {name: random(1, _TOKENS, 1, seed=3) for name in gates}
    recorders = {
        name: Recorder(lambda given, y=y: y.view(*given.shape[:-1], -1).clone())  # type: ignore[misc]
        for name, y in outputs.items()
    }
    copy = stand_in(module, recorders)
    result = result_of(copy, x)
    if result is None or any(len(recorder.calls) != 1 for recorder in recorders.values()):
        return None
    if not all(same(recorder.calls[0][0].reshape(x.shape), x) for recorder in recorders.values()):
        return None
    if [len(recorder.calls[0]) for recorder in recorders.values()] != [3] + [1] * (len(recorders) - 1):
        return None
    _, ids, weights = recorders[experts].calls[0]

    expected = outputs[experts]
    if shared:
        expected = expected + outputs[shared[0]] * (outputs[gates[0]].sigmoid() if gates else 1)
    first, *others = result if isinstance(result, tuple) else (result,)
    if not same(first, expected) or len(others) > 1 or not all(same(other, weights) for other in others):
        return None
    if ids.is_floating_point() or ids.shape != weights.shape or ids.shape[:-1] != (_TOKENS,):
        return None

    own = copy._modules[router]
    logits = nn.functional.linear(x[0], own.weight, own._buffers.get("bias"))
    actual = _by_expert(ids, weights, logits)
    for rule in _rules(copy, own, logits.shape[1], ids.shape[1]):
        ours = route(logits, rule.routing(copy, own))
        scale = float(f"{float(weights.sum() / ours[1].sum()):.5g}")  # configs give it in a few digits
        in_order = not others or torch.equal(ids.int(), ours[0])
        if scale > 0 and in_order and same(actual, scale * _by_expert(*ours, logits)):
            return (
                replace(rule, scale=scale),
                bool(others),
                any(recorders[name].calls[0][0].dim() == 2 for name in shared),
            )
    return None


def _by_expert(ids: torch.Tensor, weights: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(logits).scatter_add(1, ids.long().clamp(0, logits.shape[1] - 1), weights.float())


def _rules(module: Any, router: Any, experts: int, top_k: int) -> Iterator[_Rule]:
    biases = [
        (owner is router, name)
        for owner in (router, module)
        for name, tensor in owner._buffers.items()
        if tensor is not None and tensor.shape == (experts,)
    ]
    counts = {
        value
        for owner in (router, module)
        for name, value in vars(owner).items()
        if "group" in name and type(value) is int and value > 0
    }
    groupings = [
        (groups, top)
        for groups, top in itertools.permutations(sorted(counts), 2)
        if top < groups < experts and experts % groups == 0 and top_k <= top * experts // groups
    ]
    for grouping, bias, scoring, renormalize in itertools.product(
        [*groupings, (1, 1)], [None, *biases], _SCORINGS, (False, True)
    ):
        yield _Rule(top_k, scoring, renormalize, bias, *grouping)
