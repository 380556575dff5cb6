"""All that the plugin needs of vLLM beyond its extension points. A missing name stops the start."""

from typing import Any

import torch
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import (
    CompressedTensorsConfig,
)
from vllm.model_executor.layers.quantization.modelopt import ModelOptMixedPrecisionConfig
from vllm.model_executor.model_loader.reload.layerwise import initialize_online_processing

# Has vLLM put a layer on the device and process it as soon as its weights have come.
process_when_loaded = initialize_online_processing

# vLLM's configs match their patterns against its own names for layers, some of which are joined.
_scheme_of = CompressedTensorsConfig.get_scheme_dict
algorithm_of = ModelOptMixedPrecisionConfig._resolve_quant_algo

# vLLM's loader skips a layer's processing while it has this attribute, and deletes it for a reload.
PROCESSED = "_already_called_process_weights_after_loading"


def group_of(config: Any, layer: torch.nn.Module, name: str) -> dict[str, Any] | None:
    """The entry of compressed-tensors' config_groups that applies to a layer."""
    scheme = _scheme_of(config, layer, name)
    if scheme is None:
        return None
    return {
        key: entry.model_dump(mode="json") if hasattr(entry, "model_dump") else entry
        for key, entry in scheme.items()
    }


def drop_shortcuts(layer: Any) -> None:
    """DeepSeek's first projection chooses a kernel that reads `weight`, if that starts as BF16."""
    if getattr(layer, "_use_min_latency_gemm", False):
        layer._use_min_latency_gemm = False
