"""From a router's logits to each token's experts and their weights."""

from typing import Literal, get_args

import torch

from lowmm import _checks, _native
from lowmm._gradient import for_inference, needs_gradient
from lowmm._rows import input_rows

Scoring = Literal["softmax", "sigmoid", "topk_softmax"]
_SCORINGS = get_args(Scoring)  # in the library's order


class Routing:
    """How a token takes its `top_k` experts: the best first, and of equal ones the lower id.

    Args:
        scoring: "softmax" over all experts, "sigmoid", or "topk_softmax", a softmax over the chosen logits.
        renormalize: divides a token's weights by their sum.
        bias: [E], added to the scores for choosing, but not for the weights. It is not copied.
        groups, top_groups: only the best `top_groups` of the experts' equal groups take part. A group counts
            as its best score, or with a bias as the sum of its best two.
        scale: multiplies the weights last.
    """

    def __init__(
        self,
        top_k: int,
        scoring: Scoring = "softmax",
        *,
        renormalize: bool = False,
        bias: torch.Tensor | None = None,
        groups: int = 1,
        top_groups: int = 1,
        scale: float = 1.0,
    ) -> None:
        if scoring not in _SCORINGS:
            raise ValueError(f"scoring: is {scoring!r}, but must be one of {', '.join(_SCORINGS)}")
        self.top_k = _checks.whole(top_k, "top_k")
        if self.top_k < 1:
            raise ValueError(f"top_k: is {top_k}, but must be at least 1")
        self.scoring = scoring
        self.renormalize = bool(renormalize)
        self.bias = None if bias is None else _checks.tensor(bias, "bias")
        self.groups = _checks.whole(groups, "groups")
        self.top_groups = _checks.whole(top_groups, "top_groups")
        self.scale = _checks.real(scale, "scale")

    def __repr__(self) -> str:
        bias = None if self.bias is None else list(self.bias.shape)
        return (
            f"Routing({self.top_k}, {self.scoring!r}, renormalize={self.renormalize}, bias={bias}, "
            f"groups={self.groups}, top_groups={self.top_groups}, scale={self.scale})"
        )


def routing_arguments(routing: Routing) -> tuple[torch.Tensor | None, list[int], float]:
    if not isinstance(routing, Routing):
        raise TypeError(f"routing: has the type {type(routing).__name__}, but must be a lowmm.Routing")
    scoring = _SCORINGS.index(routing.scoring)
    rule = [routing.top_k, scoring, int(routing.renormalize), routing.groups, routing.top_groups]
    return routing.bias, rule, routing.scale


def route(logits: torch.Tensor, routing: Routing) -> tuple[torch.Tensor, torch.Tensor]:
    """The INT32 ids and the FP32 weights, both [..., top k], for `logits` [..., E]."""
    if not _checks.tensor(logits, "logits").shape:
        raise ValueError("logits: has the shape [], but must be [..., E]")
    arguments = routing_arguments(routing)
    if routing.top_k > logits.shape[-1]:
        raise ValueError(f"top_k: is {routing.top_k}, but logits has only {logits.shape[-1]} experts")
    shape = (*logits.shape[:-1], routing.top_k)
    ids, weights = logits.new_empty(shape, dtype=torch.int32), logits.new_empty(shape, dtype=torch.float32)
    _native.call(_native.route, input_rows(logits), *arguments, ids, weights)
    if needs_gradient(logits):
        return ids, _weights_of(ids, logits.float(), routing)
    return ids, for_inference(weights, logits)


def _weights_of(ids: torch.Tensor, logits: torch.Tensor, routing: Routing) -> torch.Tensor:
    """The same weights by torch's operators, which autograd follows."""
    weights = (logits.softmax(-1) if routing.scoring == "softmax" else logits).gather(-1, ids.long())
    if routing.scoring != "softmax":
        weights = weights.sigmoid() if routing.scoring == "sigmoid" else weights.softmax(-1)
    if routing.renormalize:
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return weights * routing.scale
