"""All that the plugin needs of vLLM beyond its extension points. A missing name stops the start."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from vllm.compilation.backends import VllmBackend
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe.router.fused_topk_bias_router import FusedTopKBiasRouter
from vllm.model_executor.layers.fused_moe.router.fused_topk_router import FusedTopKRouter
from vllm.model_executor.layers.fused_moe.router.grouped_topk_router import GroupedTopKRouter
from vllm.model_executor.layers.fused_moe.runner.moe_runner import _moe_forward
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import (
    CompressedTensorsConfig,
)
from vllm.model_executor.layers.quantization.modelopt import ModelOptMixedPrecisionConfig
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info, initialize_online_processing
from vllm.platforms import current_platform

from lowmm._routing import Routing

_MOST_ROUTED = 32  # moe()'s limit on top k, and on groups

# Runs an expert layer that has no shared experts. vLLM's own kernels may write into its input.
EXPERTS = torch.ops.vllm.moe_forward.default
EXPERTS_SCHEMA = torch.library.infer_schema(_moe_forward, mutates_args=())

# Has vLLM put a layer on the device and process it as soon as its weights have come.
process_when_loaded = initialize_online_processing

# vLLM's configs match their patterns against its own names for layers, some of which are joined.
_scheme_of = CompressedTensorsConfig.get_scheme_dict
algorithm_of = ModelOptMixedPrecisionConfig._resolve_quant_algo

# Marks a layer as processed, since vLLM may ask twice. It deletes the attribute for a reload.
PROCESSED = "_already_called_process_weights_after_loading"


def why_empty(layer: Any, name: str) -> str:
    """For a layer that waited on the meta device, where a write past the parameter's loader is lost."""
    if get_layerwise_info(layer).load_numel > 0:
        return ""
    return (
        f"{name}: got no weights to quantize. The checkpoint lacks them, or the model loads them in a way of "
        "its own; serve it without additional-config.lowmm.kernel, or serve a quantized checkpoint"
    )


def loads_random_weights() -> bool:
    return bool(get_current_vllm_config().load_config.load_format == "dummy")


def offloads_weights(engine: Any) -> bool:
    offload = engine.offload_config
    return bool(offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size)


def group_of(config: Any, layer: torch.nn.Module, name: str) -> dict[str, Any] | None:
    """The entry of compressed-tensors' config_groups that applies to a layer."""
    scheme = _scheme_of(config, layer, name)
    if scheme is None:
        return None
    return {
        key: entry.model_dump(mode="json") if hasattr(entry, "model_dump") else entry
        for key, entry in scheme.items()
    }


def _with_late_passes(configure: Callable[[Any], None]) -> Callable[[Any], None]:
    """A compiler copies the config's passes when it is made. With transformers' classes, such as the Llama
    of vLLM 0.36, that is before the first quantized layer exists, and so before our pass is in the config.
    """

    @functools.wraps(configure)
    def configured(compiler: Any) -> None:
        options = compiler.compilation_config.inductor_compile_config
        if compiler.pass_key in options:
            compiler.inductor_config[compiler.pass_key] = options[compiler.pass_key]
        configure(compiler)

    return configured


VllmBackend.configure_post_pass = _with_late_passes(VllmBackend.configure_post_pass)


def check_each_config(check: Callable[[Any], None]) -> None:
    """Calls `check` on each VllmConfig as it is made, in the user's process and before any worker starts.

    A quantization config is not shown the options. The plugin is imported in time for the first VllmConfig.
    """

    def both(engine: Any) -> None:
        check(engine)
        type(current_platform).check_and_update_config(engine)

    current_platform.check_and_update_config = both


def drop_shortcuts(layer: Any) -> None:
    """DeepSeek's first projection chooses a kernel that reads `weight`, if that starts as BF16."""
    if getattr(layer, "_use_min_latency_gemm", False):
        layer._use_min_latency_gemm = False


def router_of(compilation_config: Any, experts: Any) -> Any:
    return compilation_config.static_forward_context[experts.layer_name].router


def routing_of(router: Any, experts: int) -> Routing | None:
    """What the router does, if lowmm can do the same."""
    if type(router) not in (FusedTopKRouter, FusedTopKBiasRouter, GroupedTopKRouter):
        return None
    settings = vars(router)
    groups = settings.get("num_expert_group", 1)
    by_token = any(settings.get(name) is not None for name in ("_hash_indices_table", "bias_vl"))
    fits = max(router.top_k, groups) <= _MOST_ROUTED and experts > groups and experts % groups == 0
    if (
        by_token
        or not fits
        or router.scoring_func not in ("softmax", "sigmoid")
        or settings.get("num_fused_shared_experts")
    ):
        return None
    return Routing(
        router.top_k,
        router.scoring_func,
        renormalize=router.renormalize,
        bias=settings.get("e_score_correction_bias"),
        groups=groups,
        top_groups=settings.get("topk_group", 1),
        scale=settings.get("routed_scaling_factor", 1.0),
    )


def is_recorded(router: Any) -> bool:
    """Whether the user has asked for each token's experts, which only vLLM's router reports."""
    return router.capture_fn is not None
