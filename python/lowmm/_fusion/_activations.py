"""Finds the activation that follows a linear layer, by what it computes.

torch decomposes each function in its own way from release to release, and models write theirs by hand. So the
elementwise nodes behind the layer are run on sample values, and compared with each of lowmm's activations.
"""

import functools
import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from lowmm import _native
from lowmm._fusion._nodes import CASTS, aten, calls, value
from lowmm._linear import linear

# The extremes show up any clamp. Comparisons are not followed, so no step can hide between two samples.
_SAMPLES = (-3e4, -50, -9, -6.5, -2.7, -1, -0.3, -0.01, 0.02, 0.4, 1, 1.5, 2.7, 6.5, 8, 50, 3e4)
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
    with _disable_current_modes(), torch.device("cpu"):
        gate, up = _samples().unbind(1)
        halves = {user: _half(user, source) for user in _parts(source)}
        if not halves or None in halves.values():
            return _follow(source, {source: gate}, 1, 0)
        if len({half[1] for half in halves.values() if half}) > 1:
            return None
        known = {node: (gate, up)[half[0]] for node, half in halves.items() if half}
        interleaved = any(half[1] for half in halves.values() if half)
        return _follow(source, known, 2, _native.INTERLEAVED if interleaved else 0)


def _samples() -> torch.Tensor:
    values = torch.tensor(_SAMPLES, dtype=torch.float32)
    return torch.cartesian_prod(values, values)


@functools.cache
def _expected(act: str) -> torch.Tensor:
    return linear(_samples(), torch.eye(2, dtype=torch.float32), act=act)[:, 0]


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


def _follow(source: Node, known: dict[Node, Any], rows_per_output: int, flags: int) -> Activation | None:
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
        for act, (bits, rows) in _native.ACTIVATIONS.items():
            if bits and rows == rows_per_output and _agree(known[node], _expected(act), rows):
                return Activation(node, bits + flags)
    return None


def _is_elementwise(node: Node) -> bool:
    known_operation = calls(node, *CASTS) or getattr(node.target, "overloadpacket", None) in _ELEMENTWISE
    return known_operation and value(node).dtype in (torch.float64, *_native.RESULT_TYPES)


def _agree(actual: torch.Tensor, expected: torch.Tensor, rows_per_output: int) -> bool:
    """Within FP32's rounding, which is far less than the 5e-4 between GELU and its tanh form."""
    size = _samples()[:, :rows_per_output].abs().clamp(min=1).prod(1)
    return bool(((actual - expected).abs() <= 1e-5 * (size + expected.abs())).all())
