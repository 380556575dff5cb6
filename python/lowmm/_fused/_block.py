"""A transformer block, whose norms and residuals go into the fused children between them.

In its `forward`, each run of the second statement with the first, the third or both becomes one call:

    h = self.norm(x)
    h, ... = self.child(h, ...)
    h = residual + h
"""

import ast
import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from lowmm._fused import _source
from lowmm._fused._module import Child, Fused, Fusion, is_inference
from lowmm._fused._samples import rms_norm_settings
from lowmm._fused._source import Function, child_called, mentions, name_of, sole_argument, statement
from lowmm._norm import RmsNorm


@dataclass(frozen=True)
class _Norm:
    module: Child
    eps: float
    offset: float


@dataclass(frozen=True)
class _Site:
    """One run of those statements."""

    child: Child
    fusion: Fusion
    norm: _Norm | None
    adds: bool

    def is_ready(self, module: Any, x: torch.Tensor) -> bool:
        if not is_inference(x) or not self.child.can_be_bypassed(module):
            return False
        if self.norm is None:
            return True
        if not self.norm.module.can_be_bypassed(module):
            return False
        gain = module._modules[self.norm.module.name]._parameters.get("weight")
        return type(gain) is nn.Parameter and gain.dtype == x.dtype

    def run(self, module: Any, residual: torch.Tensor | None, /, *args: Any, **kwargs: Any) -> Any:
        children, norm = module._modules, None
        if self.norm is not None:
            gain = children[self.norm.module.name]._parameters["weight"]
            norm = RmsNorm(gain, self.norm.eps, self.norm.offset)
        return self.fusion.run(children[self.child.name], norm, residual, *args, **kwargs)


@dataclass(frozen=True)
class Block(Fusion):
    sites: tuple[_Site, ...]
    forward: Function

    @classmethod
    def find(cls, module: nn.Module) -> "Block | None":
        fusions = {
            name: child._fusion
            for name, child in module.named_children()
            if isinstance(child, Fused) and not isinstance(child._fusion, Block)
        }
        if not fusions:
            return None
        inputs = tuple(
            (name, _source.first_parameter(type(module.get_submodule(name)).forward)) for name in fusions
        )
        norms = {
            name: _Norm(Child.of(module, name), *settings)
            for name, child in module.named_children()
            if (settings := rms_norm_settings(child))
        }
        found = _rewrite(type(module).forward, inputs, tuple(norms))
        if found is None:
            return None
        sites = [
            _Site(Child.of(module, child), fusions[child], norms[norm] if norm else None, adds)
            for child, norm, adds in found[0]
        ]
        return cls(tuple(sites), found[1])

    def describe(self, module: nn.Module) -> str:
        steps = [
            (site.norm and site.norm.module.name, site.child.name, site.adds and "residual")
            for site in self.sites
        ]
        return ", ".join(" + ".join(str(step) for step in site if step) for site in steps)

    def run(
        self, module: Any, norm: RmsNorm | None, residual: torch.Tensor | None, /, *args: Any, **kwargs: Any
    ) -> Any:
        return self.forward(module, self, norm, residual, *args, **kwargs)


@functools.cache
def _rewrite(
    forward: Function, inputs: tuple[tuple[str, str], ...], norms: tuple[str, ...]
) -> tuple[list[tuple[str, str | None, bool]], Function] | None:
    """Each site's child, its norm and whether it has a residual; and the new function."""
    tree = _source.parse(forward)
    if tree is None:
        return None
    sites: list[tuple[str, str | None, bool]] = []
    done: list[ast.stmt] = []
    ahead = list(tree.body)
    while ahead:
        step = ahead.pop(0)
        found = _call_of(step, dict(inputs))
        if found is None:
            done.append(step)
            continue
        child, x, results, others = found
        before = _norm_of(done[-1], x, norms) if done and x == results[0] else None
        if any(mentions(other, x) for other in others):
            before = None
        residual = _residual_of(ahead[0], results) if ahead else None
        if before is None and residual is None:
            done.append(step)
            continue
        norm, x = before or (None, x)
        originals = [*([done.pop()] if norm else []), step, *([ahead.pop(0)] if residual else [])]
        arguments = ", ".join([f"self, {residual}, {x}", *map(ast.unparse, others)])
        target = ast.unparse(step.targets[0])  # type: ignore[attr-defined]
        site = f"_fusion.sites[{len(sites)}]"
        choice = statement(f"if {site}.is_ready(self, {x}): {target} = {site}.run({arguments})", step)
        choice.orelse = originals
        done.append(choice)
        sites.append((child, norm, residual is not None))
    tree.body = done
    return (sites, _source.build(tree, forward)) if sites else None


def _call_of(step: ast.stmt, inputs: dict[str, str]) -> tuple[str, str, list[str], list[ast.AST]] | None:
    """For `results = self.child(x, others)`: the child, x, the results and the other arguments."""
    match step:
        case ast.Assign(targets=[target], value=ast.Call() as call) if child_called(call) in inputs:
            child = str(child_called(call))
        case _:
            return None
    results = [name_of(each) for each in (target.elts if isinstance(target, ast.Tuple) else [target])]
    arguments: list[Any] = [*call.args, *call.keywords]
    first = call.args[0] if call.args else next((k for k in call.keywords if k.arg == inputs[child]), None)
    x = name_of(first.value if isinstance(first, ast.keyword) else first)
    if x is None or None in results:
        return None
    return child, x, [str(name) for name in results], [each for each in arguments if each is not first]


def _norm_of(step: ast.stmt, x: str, norms: tuple[str, ...]) -> tuple[str, str] | None:
    """For `x = self.norm(source)`: the norm and its source."""
    match step:
        case ast.Assign(targets=[ast.Name(id=name)], value=call) if name == x and child_called(call) in norms:
            source = name_of(sole_argument(call))
            return None if source is None else (str(child_called(call)), source)
    return None


def _residual_of(step: ast.stmt, results: list[str]) -> str | None:
    """For `h = residual + h`, where h is the first result: the residual."""
    match step:
        case ast.Assign(
            targets=[ast.Name(id=name)], value=ast.BinOp(ast.Name(id=left), ast.Add(), ast.Name(id=right))
        ) if name == results[0] and name in (left, right):
            residual = right if left == name else left
            return None if residual in results else residual
    return None
