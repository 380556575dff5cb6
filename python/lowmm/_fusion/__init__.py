"""A pass for Inductor that moves the norms, activations and residuals around `linear` into it.

It knows no model, only structure. What it does not recognize stays as it is.
"""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, Node

from lowmm import _native
from lowmm._formats import FORMATS
from lowmm._fusion import _nodes
from lowmm._fusion._activations import find_activation
from lowmm._fusion._nodes import arguments_of, aten, calls, fits_as_rows, set_arguments, value
from lowmm._fusion._norms import Norm, find_norm


class Fusion(CustomGraphPass):
    """For Inductor's `post_grad_custom_post_pass`."""

    def __call__(self, graph: Graph) -> None:
        if not graph.find_nodes(op="call_function", target=_native.linear):
            return
        simplify(graph)
        linears = graph.find_nodes(op="call_function", target=_native.linear)
        for linear in linears:
            _fuse_activation(linear)
            _fuse_residual(linear)
        for linear in linears:
            self._fuse_norm(linear)

    def uuid(self) -> str:
        """Compiled graphs hold flags and layouts, which any change to the package may outdate."""
        digest = hashlib.sha256(repr((_native.version, _native.ACTIVATIONS)).encode())
        for path in sorted(Path(__file__).parents[1].rglob("*.py")):
            digest.update(path.read_bytes())
        return digest.hexdigest()

    def find_norm(self, result: Node) -> Norm | None:
        """A subclass may know a framework's own operators."""
        return find_norm(result)

    def _fuse_norm(self, linear: Node) -> None:
        arguments = arguments_of(linear)
        normalized = arguments.x
        if arguments.gain is not None or len(normalized.users) > 1:
            return
        norm = self.find_norm(normalized)
        if norm is None or value(norm.x).dtype != value(normalized).dtype or not fits_as_rows(norm.x):
            return
        # Inductor adds the norm to a kernel that it runs anyway. With many tokens, ours would be one more,
        # unless it has the input to quantize.
        if _is_inductors(norm.x) and not _quantizes(arguments.layout):
            return
        set_arguments(linear, x=norm.x, gain=norm.gain, eps=norm.eps, offset=norm.offset)
        _nodes.erase(normalized)


def _fuse_activation(linear: Node) -> None:
    arguments = arguments_of(linear)
    if arguments.activates or arguments.residual is not None:
        return
    if activation := find_activation(linear):
        set_arguments(linear, flags=arguments.flags | activation.flags)
        _nodes.take_place_of(linear, activation.result)


def _fuse_residual(linear: Node) -> None:
    if arguments_of(linear).residual is None and (found := find_residual(linear)):
        set_arguments(linear, residual=found[1])
        _nodes.take_place_of(linear, found[0])


def simplify(graph: Graph) -> None:
    """Removes views that change nothing or that nothing reads, since they would count as readers."""
    graph.eliminate_dead_code()
    for linear in graph.find_nodes(op="call_function", target=_native.linear):
        _reshape_input_instead(linear)
    for node in list(graph.nodes):
        if _nodes.is_alias(node) and not any(user.op == "output" for user in node.users):
            node.replace_all_uses_with(node.all_input_nodes[0])
            _nodes.erase(node)


def _reshape_input_instead(linear: Node) -> None:
    """Callers flatten their tokens for a layer and restore them after it, but linear takes any batch."""
    arguments, result = arguments_of(linear), next(iter(linear.users), None)
    if result is None or len(linear.users) > 1 or not calls(result, *_nodes.RESHAPES):
        return
    x, shape = arguments.x, value(result).shape
    if arguments.residual is not None or not _nodes.same_shape(shape[-1:], value(linear).shape[-1:]):
        return
    if not value(x).is_contiguous():
        return
    k = value(x).shape[-1]
    source = x.all_input_nodes[0] if calls(x, *_nodes.RESHAPES) else x
    sizes: Any = result.args[1]
    with linear.graph.inserting_before(result):
        batched = linear.graph.call_function(
            aten.reshape.default, (source if value(source).is_contiguous() else x, [*sizes[:-1], k])
        )
    batched.meta["val"] = value(x).view(*shape[:-1], k)
    set_arguments(linear, x=batched)
    _nodes.take_place_of(linear, result)
    if not x.users:
        _nodes.erase(x)


def find_residual(result: Node) -> tuple[Node, Node] | None:
    """The sum and its other term, if the only reader of `result` adds a tensor like it."""
    total = next(iter(result.users), None)
    if total is None or len(result.users) > 1 or not calls(total, aten.add.Tensor):
        return None
    if total.kwargs or len(total.all_input_nodes) != 2:
        return None
    (residual,) = (term for term in total.all_input_nodes if term is not result)
    added, own = value(residual), value(result)
    alike = (
        isinstance(added, torch.Tensor)
        and added.dtype == own.dtype
        and _nodes.same_shape(added.shape, own.shape)
    )
    return (total, residual) if alike and fits_as_rows(residual) and value(total).is_contiguous() else None


def _is_inductors(node: Node) -> bool:
    """Whether Inductor writes the kernel that computes the node."""
    tags = getattr(node.target, "tags", ())
    return torch.Tag.pointwise in tags or calls(node, aten.embedding.default, *_nodes.CASTS)


def _quantizes(layout: str) -> bool:
    _, *packed = layout.split()
    return len(packed) > 1 and FORMATS[packed[1]].scaled
