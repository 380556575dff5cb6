"""diffusers' quantizer for the method "lowmm"."""

from pathlib import Path
from typing import Any

import torch
from diffusers.quantizers.base import DiffusersQuantizer
from diffusers.utils.logging import tqdm

from lowmm import _saved
from lowmm._config import LowmmConfig
from lowmm._files import take_quantized_layers
from lowmm._integrations._loading import Loading, Quantizing, Reading
from lowmm._model import dequantize_model
from lowmm._report import Report
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError, Tensors


class LowmmQuantizer(DiffusersQuantizer):  # type: ignore[misc]
    """Stays on the model, as its `hf_quantizer`.

    Attributes:
        report: what was loaded, as quantize_model() would report it.
    """

    is_serializable = True
    is_trainable = True
    is_compileable = True
    supports_parallel_loading = False
    use_keep_in_fp32_modules = True
    report: Report
    _loading: Loading | None = None
    _saved: dict[str, torch.Tensor]

    def maybe_update_loaded_keys(self, keys: list[str], files: list[str]) -> list[str]:
        if not self.pre_quantized:
            return keys
        tensors = Tensors([Path(file) for file in files])
        tensors.drop(_saved.is_placeholder)
        self._saved = dict(tensors)
        return [
            key
            for key in keys
            if key in tensors and key.rpartition(".")[0] + "." + _saved.HEADER not in tensors
        ]

    def _process_model_before_weight_loading(
        self, model: Any, state_dict: dict[str, torch.Tensor] | None = None, **_: object
    ) -> None:
        if state_dict is not None:  # from_single_file() takes every file for a quantized one
            self.pre_quantized = False
            _refuse_fp8(model, state_dict)
        if not self.pre_quantized:
            self._loading = Quantizing(model, self.quantization_config.conversion_of(model))
            return
        saved, self._saved = self._saved, {}
        layers = take_quantized_layers(saved, dict(model.named_modules()))

        def read(name: str, device: torch.device) -> dict[str, QuantizedWeight]:
            return {child: weight.to(device) for child, weight in layers[name].items()}

        self._loading = Reading(model, list(layers), read)

    def validate_environment(self, *_: object, device_map: object = None, **__: object) -> None:
        if isinstance(device_map, dict) and isinstance(self._loading, Reading):
            self._loading.device_map = device_map

    def check_if_quantized_param(
        self, model: Any, values: torch.Tensor, key: str, *_: object, **__: object
    ) -> bool:
        return isinstance(self._loading, Quantizing) and self._loading.wants(key)

    def create_quantized_param(
        self, model: Any, values: torch.Tensor, key: str, device: Any, *_: object, **__: object
    ) -> None:
        assert isinstance(self._loading, Quantizing)
        self._loading.take(key, values.to(device))

    def _process_model_after_weight_loading(self, model: Any, **_: object) -> Any:
        loading, self._loading = self._loading, None
        assert loading is not None
        loading.fill(tqdm, self.quantization_config.fuse)
        self.report = loading.report
        return model

    def dequantize(self, model: Any) -> Any:
        return dequantize_model(model)


def _refuse_fp8(model: Any, state: dict[str, torch.Tensor]) -> None:
    """diffusers would drop their scales."""
    for key, _ in model.named_parameters():
        if key in state and state[key].dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
            raise CheckpointError(f"{key}: is in FP8 already; open such a file with lowmm.load()")


def register(auto: Any) -> None:
    auto.AUTO_QUANTIZATION_CONFIG_MAPPING["lowmm"] = LowmmConfig
    auto.AUTO_QUANTIZER_MAPPING["lowmm"] = LowmmQuantizer
