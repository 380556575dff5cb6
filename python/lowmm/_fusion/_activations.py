"""Finds the activation that follows a linear layer, by what it computes.

torch decomposes each function in its own way from release to release, and models write theirs by hand. So the
elementwise nodes behind the layer are run on sample values, and compared with each of lowmm's activations.
"""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from lowmm import _native
from lowmm._activation import ALPHA, LIMIT
from lowmm._fusion._nodes import CASTS, aten, calls, value
from lowmm.nn._activations import recognize, samples

_SETTINGS = SimpleNamespace(alpha=ALPHA, limit=LIMIT)  # the operator in the graph takes no others
# Comparisons are not followed, so no step can hide between two samples.
_ELEMENTWISE = (
    *(aten.add, aten.sub, aten.mul, aten.div, aten.neg, aten.reciprocal, aten.pow),
    *(aten.exp, aten.erf, aten.tanh, aten.sigmoid, aten.silu, aten.gelu, aten.relu),
    *(aten.clamp, aten.clamp_min, aten.clamp_max),
)


class Activation(NamedTuple):
    result: Node
    flags: int  # its bits of linear's flags


def find_activation(source: Node) -> Activation | None:
    """The activation that is the only reader of `source`, if lowmm has it."""
    halves = {part: half for part in _parts(source) if (half := _half(part, source))}
    orders = {interleaved for _, interleaved in halves.values()}
    with _disable_current_modes():
        gate, up = samples(1)
        if len(orders) != 1 or len(halves) != len(_parts(source)):
            return _follow(source, {source: gate}, lambda actual: recognize(actual, gate, None, _SETTINGS))
        known = {part: (gate, up)[which] for part, (which, _) in halves.items()}
        return _follow(source, known, lambda actual: recognize(actual, gate, up, _SETTINGS, *orders))


def _parts(source: Node) -> list[Node]:
    """The readers of `source`, with a split's pieces in its place."""
    splits = (aten.split.Tensor, aten.split_with_sizes.default)
    return [part for user in source.users for part in (user.users if calls(user, *splits) else [user])]


def _half(part: Node, source: Node) -> tuple[int, bool] | None:
    """For a view of the gates (0) or of the up values (1): which, and whether the two alternate."""
    if not calls(part, aten.slice.Tensor, operator.getitem):
        return None
    whole, view = value(source), value(part)
    width = whole.shape[-1] // 2
    if str([*view.shape]) != str([*whole.shape[:-1], width]) or whole.shape[-1] % 2:
        return None
    places = {
        ("0", "1"): (0, False),
        (str(width), "1"): (1, False),
        ("0", "2"): (0, True),
        ("1", "2"): (1, True),
    }
    return places.get((str(view.storage_offset() - whole.storage_offset()), str(view.stride(-1))))


def _follow(
    source: Node, known: dict[Node, Any], identify: Callable[[torch.Tensor], Any]
) -> Activation | None:
    """Computes the nodes that depend on `known` alone, until one of them is an activation's result."""
    node = source
    while (node := node.next).op != "output":
        inputs = node.all_input_nodes
        if node in known or not any(each in known for each in inputs):
            continue
        if not all(each in known for each in inputs) or not _is_elementwise(node):
            return None
        operation: Any = node.target
        if calls(node, *CASTS):
            known[node] = known[inputs[0]]
        else:
            known[node] = operation(*map_arg(node.args, known.get), **map_arg(node.kwargs, known.get))
        is_last = all(user in known for each in known if each is not node for user in each.users)
        if not is_last or value(node).dtype != value(source).dtype:
            continue
        if found := identify(known[node]):
            return Activation(
                node, _native.ACTIVATIONS[found.act][0] + found.interleaved * _native.INTERLEAVED
            )
    return None


def _is_elementwise(node: Node) -> bool:
    known_operation = calls(node, *CASTS) or getattr(node.target, "overloadpacket", None) in _ELEMENTWISE
    return known_operation and value(node).dtype in (torch.float64, *_native.RESULT_TYPES)
