"""vLLM's entry point. It lies outside the package, which loads only under `--quantization lowmm`."""

import importlib
from typing import Any

import torch
import vllm
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

NAME = "lowmm"


def register() -> None:
    register_quantization_config(NAME)(LowmmConfig)


def _plugin() -> Any:
    importlib.import_module("lowmm")  # whose own errors say what is wrong
    try:
        return importlib.import_module("lowmm._vllm")
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"--quantization lowmm does not fit vLLM {vllm.__version__} ({error}); it is tested with "
            "0.26 and 0.36"
        ) from error


class LowmmConfig(QuantizationConfig):
    """The config of a checkpoint that is not quantized. One that is keeps vLLM's config for its method."""

    def __init__(self) -> None:
        super().__init__()
        self._chooser = _plugin().Chooser(None, {})

    @classmethod
    def get_name(cls) -> str:
        return NAME

    @classmethod
    def get_supported_act_dtypes(cls) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 0  # on a GPU without our kernels, vLLM keeps the layers

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        return NAME if user_quant == NAME else None

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> QuantizationConfig:
        return _plugin().checkpoint_config(config)

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        return self._chooser(layer, prefix)
