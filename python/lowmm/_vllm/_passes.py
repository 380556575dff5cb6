"""lowmm's fusions in vLLM's compiler."""

import operator
from collections.abc import Callable
from typing import Any

import torch
import vllm.ir.ops  # noqa: F401  (which defines torch.ops.vllm_ir)
from torch.fx import Graph, Node
from vllm.compilation.passes.inductor_pass import InductorPass
from vllm.config import CompilationMode, VllmConfig

from lowmm import _native
from lowmm._fusion import Fusion, find_residual, simplify
from lowmm._fusion._nodes import LinearArguments, aten, calls, replace, value
from lowmm._fusion._norms import Norm, with_gain
from lowmm._vllm import _experts, _internals
from lowmm._vllm._report import report

_HOOK = "post_grad_custom_post_pass"
_NORM = torch.ops.vllm_ir.rms_norm.default
_ADD_AND_NORM = torch.ops.vllm_ir.fused_add_rms_norm.default


def install(config: VllmConfig) -> str:
    """Adds the pass, which enters the key of vLLM's compile cache. Returns why it will not run, or ""."""
    compilation = config.compilation_config
    if compilation.mode != CompilationMode.VLLM_COMPILE or compilation.backend != "inductor":
        return "the other fusions need vLLM's compiler"
    options = compilation.inductor_compile_config
    if not isinstance(options.get(_HOOK), VllmFusion):
        options[_HOOK] = VllmFusion(options.get(_HOOK))
    return ""


def keep_experts_unfused(config: VllmConfig) -> None:
    """For a model that has any of vLLM's own. Its layers share compiled code, so the pass cannot choose."""
    if isinstance(fusion := config.compilation_config.inductor_compile_config.get(_HOOK), VllmFusion):
        fusion.fuses_experts = False


class VllmFusion(Fusion, InductorPass):
    """On a GPU it runs after vLLM's own fusions, and while each norm is still one operator."""

    def __init__(self, users_pass: Any) -> None:
        self._users_pass = users_pass
        self.fuses_experts = True

    def __call__(self, graph: Graph) -> None:
        if self._users_pass is not None:
            self._users_pass(graph)
        if not graph.find_nodes(op="call_function", target=_native.linear):
            return
        for node in graph.find_nodes(op="call_function", target=_ADD_AND_NORM):
            _separate_add(node)
        simplify(graph)
        for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.auto_functionalized):
            if self.fuses_experts and node.args[0] is _internals.EXPERTS:
                _fuse_experts(node)
        super().__call__(graph)
        for linear in graph.find_nodes(op="call_function", target=_native.linear):
            with graph.inserting_before(linear):
                replace(linear, graph.call_function(torch.ops.lowmm.counted_linear.default, linear.args))

    def uuid(self) -> str:
        return super().uuid() + ("" if self._users_pass is None else str(self._users_pass.uuid()))

    def find_norm(self, result: Node) -> Norm | None:
        if not calls(result, _NORM):
            return super().find_norm(result)
        arguments: Any = result.args
        x, gain, eps, *variance_size = arguments
        return None if any(variance_size) else with_gain(x, gain, eps)


def _separate_add(node: Node) -> None:
    """Makes two nodes, which may go into different layers. Inductor joins them again if neither does."""
    arguments: Any = node.args
    x, residual, *norm = arguments
    if value(x).dtype != value(residual).dtype or not all(
        calls(user, operator.getitem) for user in node.users
    ):
        return
    with node.graph.inserting_before(node):
        total = node.graph.call_function(aten.add.Tensor, (x, residual))
        normalized = node.graph.call_function(_NORM, (total, *norm))
    normalized.meta["val"], total.meta["val"] = value(node)
    for user in list(node.users):
        user.replace_all_uses_with(total if user.args[1] else normalized)
        node.graph.erase_node(user)
    node.graph.erase_node(node)


def _fuse_experts(call: Node) -> None:
    """Moves the residual into an expert layer. That also saves a copy of the input, which we only read."""
    result = next(iter(call.users))
    if len(call.users) > 1 or result.args[1] != 0 or not (found := find_residual(result)):
        return
    total, residual = found
    x, logits, *others = (call.kwargs[argument.name] for argument in _internals.EXPERTS._schema.arguments)
    # A layer that holds its router gets x twice, which Inductor would then write twice.
    arguments = (residual, x, None if logits is x else logits, *others)
    with call.graph.inserting_before(total):
        replace(
            total,
            call.graph.call_function(torch.ops.lowmm.experts_and_residual.default, arguments),
        )


def _experts_and_residual(
    residual: torch.Tensor, x: torch.Tensor, logits: torch.Tensor | None, *others: object
) -> Any:
    token = _experts.residual.set(residual)
    try:
        return _internals.EXPERTS(x, x if logits is None else logits, *others)
    finally:
        _experts.residual.reset(token)


def _counted_linear(*arguments: Any) -> Any:
    if report.waiting:
        given: Any = LinearArguments(*arguments)
        report.ran(
            given.w,
            norm=given.gain is not None,
            activation=given.activates,
            residual=given.residual is not None,
        )
    return _native.linear(*arguments)


def _define(name: str, schema: str, run: Callable[..., Any], trace: Callable[..., Any]) -> None:
    _library.define(name + schema)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lowmm::{name}", trace, lib=_library)


# A CUDA graph's replay skips the Python in these.
_library = torch.library.Library("lowmm", "FRAGMENT")
_define(
    "counted_linear",
    str(_native.linear._schema).removeprefix("lowmm::linear"),
    _counted_linear,
    _native._trace_linear,
)
_define(
    "experts_and_residual",
    _internals.EXPERTS_SCHEMA.replace("(", "(Tensor residual, ", 1).replace(
        "Tensor router_", "Tensor? router_"
    ),
    _experts_and_residual,
    lambda residual, *_: residual.new_empty(residual.shape),
)
