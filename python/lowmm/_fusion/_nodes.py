"""Reading and editing the nodes of an ATen graph, as Inductor has it after autograd."""

from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg

from lowmm import _native

aten = torch.ops.aten

CASTS = (torch.ops.prims.convert_element_type.default, aten._to_copy.default)
RESHAPES = (aten.view.default, aten.reshape.default)
_VIEWS = (*RESHAPES, aten.alias.default, aten.detach.default)


class LinearArguments(NamedTuple):
    """Those of torch.ops.lowmm.linear."""

    x: Node
    w: Node
    layout: str
    flags: int
    bias: Node | None
    residual: Node | None
    input_scale: Node | None
    gain: Node | None
    eps: float
    offset: float

    @property
    def activates(self) -> bool:
        return any(self.flags & bits for bits, _ in _native.ACTIVATIONS.values())


def arguments_of(linear: Node) -> LinearArguments:
    arguments: Any = linear.args
    return LinearArguments(*arguments)


def set_arguments(linear: Node, **changes: Any) -> None:
    linear.args = tuple(arguments_of(linear)._replace(**changes))
    pin_strides(linear)


def value(node: Node) -> Any:
    """The fake tensor that stands for the node's result."""
    return node.meta.get("val")


def calls(node: object, *targets: object) -> bool:
    return isinstance(node, Node) and node.op == "call_function" and node.target in targets


def same_shape(a: torch.Size, b: torch.Size) -> bool:
    """Whatever the number of tokens. Comparing symbolic sizes themselves would add a guard."""
    return list(map(str, a)) == list(map(str, b))


def is_alias(node: Node) -> bool:
    return calls(node, *_VIEWS) and same_shape(value(node).shape, value(node.all_input_nodes[0]).shape)


def before_casts(node: Any) -> Any:
    while calls(node, *CASTS):
        node = node.args[0]
    return node


def fits_as_rows(node: Node) -> bool:
    """Whether the operator can take the tensor as one matrix."""
    return bool(value(node).dim() == 2 or value(node).is_contiguous())


def take_place_of(linear: Node, result: Node) -> None:
    """Moves the call to where `result` is computed, and gives it that node's users."""
    result.prepend(linear)
    replace(result, linear)


def replace(old: Node, new: Node) -> None:
    """`new` is a call of one of our operators."""
    old.replace_all_uses_with(new)
    new.meta["val"] = value(old)
    new.meta.pop("tensor_meta", None)
    pin_strides(new)
    erase(old)


def pin_strides(call: Node) -> None:
    """Has Inductor give each operand the strides that it has here."""
    call.meta["eager_input_vals"] = (map_arg(call.args, value), {})


def erase(node: Node) -> None:
    """Removes an unused node, and the work that only it needed."""
    inputs = node.all_input_nodes
    node.graph.erase_node(node)
    for source in inputs:
        if not source.users and not source._erased and not source.is_impure():
            erase(source)
