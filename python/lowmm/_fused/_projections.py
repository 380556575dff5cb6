"""A module that starts by giving its input to linear layers, and may end with one, as attention does.

Its own `forward` runs, with two changes:

    q, k, v = (self.q(x), self.k(x), self.v(x))      one GEMM, with the norm before it
    return self.o(attended), ...                     with the residual after it
"""

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from lowmm._fused import _source
from lowmm._fused._module import Fusion, fits, fused_linear, is_bare_linear, normalized, with_residual
from lowmm._fused._source import Function, child_called, mentions, name_of, sole_argument, statement
from lowmm._norm import RmsNorm
from lowmm.nn import QuantizedLinear
from lowmm.nn._joined import Joined, join, joined_of
from lowmm.nn._linear import bias_of, project

_METADATA = ("shape", "size", "dtype", "device", "ndim", "dim")  # which a norm leaves as they are
_SIMPLE = ast.Assign | ast.Return
_CONDITIONAL = ast.IfExp | ast.BoolOp | ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.DictComp


@dataclass(frozen=True)
class Projections(Fusion):
    firsts: tuple[str, ...]  # the layers that read the input
    reads_input: bool  # whether other code reads its values too
    last: str | None  # the layer whose output is returned
    forward: Function

    @classmethod
    def find(cls, module: nn.Module, order: tuple[str, ...] = ()) -> "Projections | None":
        """`order` is that of the first layers' rows, where it matters."""
        linears = frozenset(name for name, child in module.named_children() if is_linear(child))
        return _rewrite(type(module).forward, linears, order) if len(linears) > 1 else None

    def describe(self, module: nn.Module) -> str:
        return " + ".join(self.firsts) if len(self.firsts) > 1 and joined_layers(module, self.firsts) else ""

    def join(self, module: nn.Module) -> None:
        join_layers(module, self.firsts)

    def run(
        self, module: Any, norm: RmsNorm | None, residual: torch.Tensor | None, /, *args: Any, **kwargs: Any
    ) -> Any:
        result = self.forward(module, self, norm, residual, *args, **kwargs)
        return result if self.last else with_residual(result, residual)

    def begin(self, module: Any, x: torch.Tensor, norm: RmsNorm | None) -> tuple[torch.Tensor, ...]:
        """The input as the rest of `forward` may see it, and then each first layer's output."""
        if not self.firsts:
            return (normalized(x, norm),)
        if self.reads_input:
            x, norm = normalized(x, norm), None
        found = joined_layers(module, self.firsts)
        if found is None:
            each = [joined_layers(module, (name,)) for name in self.firsts] if norm is not None else [None]
            if all(own is not None for own in each):
                return x, *[fused_linear(x, own[0], own[1], norm) for own in each if own is not None]
            x = normalized(x, norm)
            return x, *[module._modules[name](x) for name in self.firsts]
        stored, bias = found
        y = project(x, stored, bias) if norm is None else fused_linear(x, stored, bias, norm)
        if len(self.firsts) == 1:
            return x, y
        if y.requires_grad:  # the views of split() cannot be written then
            return x, *[part.clone() for part in y.split_with_sizes(stored.sizes, -1)]
        return x, *[part.contiguous() for part in y.split_with_sizes(stored.sizes, -1)]

    def end(self, module: Any, x: torch.Tensor, residual: torch.Tensor | None) -> Any:
        return project_and_add(module._modules[self.last], x, residual)


def is_linear(layer: Any) -> bool:
    """Quantized or not, and also inside an adapter's wrapper, which may be taken off later."""
    return QuantizedLinear.base_class(getattr(layer, "base_layer", layer)) is not None


def join_layers(module: Any, names: tuple[str, ...]) -> None:
    layers = [module._modules[name] for name in names]
    if len(layers) > 1 and all(is_bare_linear(layer) for layer in layers):
        join([layer.quantized for layer in layers])


def joined_layers(module: Any, names: tuple[str, ...]) -> tuple[Joined, torch.Tensor | None] | None:
    """The weights and bias of one GEMM that does all that calling these layers would."""
    layers = [module._modules[name] for name in names]
    for layer in layers:
        if not is_bare_linear(layer):
            return None
    parts, biases = [layer._modules["quantized"] for layer in layers], [bias_of(layer) for layer in layers]
    if len(layers) == 1:
        return (parts[0], biases[0]) if not parts[0]._is_elsewhere() else None
    joined = joined_of(parts)
    if joined is None:
        return None
    given = [bias for bias in biases if bias is not None]
    if not given:
        return joined, None
    sized = zip(biases, joined.sizes, strict=True)
    return joined, torch.cat([given[0].new_zeros(size) if bias is None else bias for bias, size in sized])


def project_and_add(layer: Any, x: torch.Tensor, residual: torch.Tensor | None) -> Any:
    if residual is not None and is_bare_linear(layer):
        stored = layer._modules["quantized"]
        if fits(residual, x, stored._rows):
            return fused_linear(x, stored, bias_of(layer), residual=residual)
    return with_residual(layer(x), residual)


@functools.cache
def _rewrite(forward: Function, linears: frozenset[str], order: tuple[str, ...]) -> Projections | None:
    tree = _source.parse(forward)
    if tree is None:
        return None
    x = tree.args.args[1].arg
    calls, reads_input = _first_calls(tree.body, x, linears)
    calls.sort(key=lambda call: order.index(name) if (name := child_called(call)) in order else len(order))
    firsts = tuple(str(child_called(call)) for call in calls)
    if len(set(firsts)) < len(firsts):
        return None

    class Hoist(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            if node in calls:
                return ast.copy_location(ast.Name(f"_output{calls.index(node)}", ast.Load()), node)
            return self.generic_visit(node)

    Hoist().visit(tree)
    outputs = "".join(f"_output{i}, " for i in range(len(calls)))
    tree.body.insert(0, statement(f"{x}, {outputs} = _fusion.begin(self, {x}, _norm)", tree.body[0]))
    call = _last_call(tree)
    last, argument = child_called(call), sole_argument(call)
    if call is None or argument is None or last not in linears:
        return Projections(firsts, reads_input, None, _source.build(tree, forward))
    ending = statement("_fusion.end(self, _residual)", tree.body[-1]).value
    call.func, call.args = ending.func, [ending.args[0], argument, ending.args[1]]
    return Projections(firsts, reads_input, last, _source.build(tree, forward))


def _first_calls(body: list[ast.stmt], x: str, linears: frozenset[str]) -> tuple[list[ast.Call], bool]:
    """The layers' calls on the unchanged input that always run, and whether other code reads it."""
    calls: list[ast.Call] = []
    for index, step in enumerate(body):
        own = [
            node
            for node in (_always_evaluated(step) if isinstance(step, _SIMPLE) else ())
            if isinstance(node, ast.Call)
            and child_called(node) in linears
            and name_of(sole_argument(node)) == x
        ]
        harmless: list[ast.AST] = [call.args[0] for call in own]
        harmless += [n.value for n in ast.walk(step) if isinstance(n, ast.Attribute) and n.attr in _METADATA]
        rebinds = [each for each in getattr(step, "targets", ()) if name_of(each) == x]
        if any(node not in harmless and node not in rebinds for node in mentions(step, x)):
            return calls, True
        calls += own
        if rebinds:
            return calls, False
        if any(isinstance(node, ast.Return) for node in ast.walk(step)):
            return calls, any(mentions(later, x) for later in body[index + 1 :])
    return calls, False


def _always_evaluated(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, _CONDITIONAL):
        for child in ast.iter_child_nodes(node):
            yield from _always_evaluated(child)
        yield node


def _last_call(tree: ast.FunctionDef) -> ast.Call | None:
    """The call whose result is the function's, or the first of its results, and is used for nothing else."""
    *_, before, end = tree.body
    if [node for node in ast.walk(tree) if isinstance(node, ast.Return)] != [end]:
        return None
    assert isinstance(end, ast.Return)
    result = end.value.elts[0] if isinstance(end.value, ast.Tuple) else end.value
    match before, result:
        case _, ast.Call() as call:
            return call
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call), ast.Name():
            return call if mentions(end, name) == [result] else None
    return None
