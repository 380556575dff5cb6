"""lowmm's fusions in vLLM's compiler."""

import operator
from typing import Any

import torch
import vllm.ir.ops  # noqa: F401  (which defines torch.ops.vllm_ir)
from torch.fx import Graph, Node
from vllm.compilation.passes.inductor_pass import InductorPass
from vllm.config import CompilationMode, VllmConfig

from lowmm import _native
from lowmm._fusion import Fusion
from lowmm._fusion._nodes import LinearArguments, aten, calls, value
from lowmm._fusion._norms import Norm, with_gain
from lowmm._vllm._report import report

_HOOK = "post_grad_custom_post_pass"
_NORM = torch.ops.vllm_ir.rms_norm.default
_ADD_AND_NORM = torch.ops.vllm_ir.fused_add_rms_norm.default


def install(config: VllmConfig) -> str:
    """Adds the pass, which enters the key of vLLM's compile cache. Returns why it will not run, or ""."""
    compilation = config.compilation_config
    if compilation.mode == CompilationMode.NONE or compilation.backend != "inductor":
        return "torch.compile with Inductor is off"
    options = compilation.inductor_compile_config
    if not isinstance(options.get(_HOOK), VllmFusion):
        options[_HOOK] = VllmFusion(options.get(_HOOK))
    return ""


class VllmFusion(Fusion, InductorPass):
    """On a GPU it runs after vLLM's own fusions, and while each norm is still one operator."""

    def __init__(self, users_pass: Any) -> None:
        self._users_pass = users_pass

    def __call__(self, graph: Graph) -> None:
        if self._users_pass is not None:
            self._users_pass(graph)
        if not (linears := graph.find_nodes(op="call_function", target=_native.linear)):
            return
        for node in graph.find_nodes(op="call_function", target=_ADD_AND_NORM):
            _separate_add(node)
        super().__call__(graph)
        for linear in linears:
            linear.target = torch.ops.lowmm.counted_linear.default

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


def _counted_linear(*arguments: Any) -> Any:
    if report.waiting:
        given: Any = LinearArguments(*arguments)
        steps = {
            "norm": given.gain is not None,
            "activation": given.activates,
            "residual": given.residual is not None,
        }
        report.ran(given.w, [name for name, fused in steps.items() if fused])
    return _native.linear(*arguments)


# linear, which also tells the report what it was given. A CUDA graph's replay skips this Python.
_library = torch.library.Library("lowmm", "FRAGMENT")
_library.define(str(_native.linear._schema).replace("lowmm::", "counted_"))
_library.impl("counted_linear", _counted_linear, "CompositeExplicitAutograd")
torch.library.register_fake("lowmm::counted_linear", _native._trace_linear, lib=_library)
