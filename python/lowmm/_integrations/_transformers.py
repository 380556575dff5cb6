"""transformers' quantizer for the method "lowmm"."""

import re
from pathlib import Path
from typing import Any

import torch
from transformers.quantizers.base import HfQuantizer
from transformers.utils.logging import tqdm

from lowmm._config import LowmmConfig
from lowmm._integrations._loading import Loading, Quantizing, Reading
from lowmm._model import dequantize_model
from lowmm._report import Report
from lowmm.checkpoints._checkpoint import Checkpoint
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._placement import Placement
from lowmm.nn._kinds import kind_for, kind_of


class LowmmQuantizer(HfQuantizer):  # type: ignore[misc]
    """Stays on the model, as its `hf_quantizer`.

    Attributes:
        report: what was loaded, as quantize_model() would report it.
    """

    is_trainable = True
    is_compileable = True
    pre_quantized: bool
    report: Report

    def __init__(self, quantization_config: LowmmConfig, **kwargs: Any) -> None:
        super().__init__(quantization_config, **kwargs)
        # With pre_quantized, transformers leaves each plain tensor that it renames in the file's dtype.
        self._is_saved, self.pre_quantized = self.pre_quantized, False
        self._loading: Loading | None = None
        self._device_map: dict[str, Any] = {}
        self._shapes: dict[str, torch.Size] = {}
        self._is_sharded = False

    def is_serializable(self) -> bool:
        return not self._is_sharded

    def validate_environment(self, *_: object, device_map: object = None, **__: object) -> None:
        if not hasattr(HfQuantizer, "get_quantize_ops"):
            raise ImportError("lowmm needs transformers 5: pip install 'transformers>=5.17'")
        if isinstance(device_map, dict):  # a second call brings the map that "auto" has become
            self._device_map.update(device_map)

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: object
    ) -> None:
        self._dtype = model.config.dtype
        self._ignored = model._keys_to_ignore_on_load_unexpected
        if prepare := getattr(self.quantization_config, "prepare", None):
            self._loading = prepare(model)
        elif self._is_saved:
            self._loading = _reading_saved(model, checkpoint_files)
        else:
            self._loading = Quantizing(model, self.quantization_config.conversion_of(model))
        assert self._loading is not None
        self._loading.device_map = self._device_map
        tensors = (*model.named_parameters(), *model.named_buffers())
        self._shapes = {name: tensor.shape for name, tensor in tensors}

    def param_element_size(self, model: Any, name: str, parameter: torch.Tensor) -> float:
        layer, _, own = name.rpartition(".")
        layers = self._loading.layers if self._loading else {}
        if (
            self._loading
            and layer in layers
            and own in kind_for(layers[layer]).CHILDREN
            and parameter.numel()
        ):
            return self._loading.bytes_of(layer, parameter) / parameter.numel()
        return parameter.element_size()

    def param_needs_quantization(self, model: Any, name: str, **options: object) -> bool:
        """Also true of a skipped layer's weight, which may come from one tensor with other layers'."""
        if not isinstance(self._loading, Quantizing):
            return False
        path, _, own = name.rpartition(".")
        layer = model.get_submodule(path)
        kind, meta = kind_of(layer), layer._parameters.get(own)
        # transformers would cast a weight that the model builds in FP32, so that is quantized after loading.
        is_kept_wide = meta is not None and meta.dtype == torch.float32 != self._dtype
        return kind is not None and own in kind.CHILDREN and not is_kept_wide

    def get_quantize_ops(self) -> "_Quantize":
        assert isinstance(self._loading, Quantizing)
        return _Quantize(self._loading)

    def _process_model_after_weight_loading(self, model: Any, **_: object) -> Any:
        loading, self._loading = self._loading, None
        assert loading is not None
        model._keys_to_ignore_on_load_unexpected = self._ignored
        # Under a quantizer, transformers loads a tensor of any shape.
        shapes, self._shapes = self._shapes, {}
        for name, tensor in model.named_parameters():
            if tensor.shape != shapes.get(name, tensor.shape):
                raise CheckpointError(
                    f"{name}: has the shape {list(tensor.shape)}, but the config gives {list(shapes[name])}"
                )
        if device := getattr(self.quantization_config, "device", None):
            model.to(device)
        loading.fill(tqdm, self.quantization_config.fuse)
        self.report, self._is_sharded = loading.report, loading.is_sharded()
        return model

    def dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        return dequantize_model(model, dtype)


class _Quantize:
    """The last of transformers' ConversionOps on each tensor."""

    def __init__(self, loading: Quantizing) -> None:
        self._loading = loading

    def convert(self, tensors: dict[str, Any], missing_keys: set[str], **_: object) -> dict[str, Any]:
        others: dict[str, Any] = {}
        for key, given in tensors.items():
            if self._loading.wants(key):
                others |= self._loading.take(key, given[0] if isinstance(given, list) else given)
                missing_keys.discard(key)
            else:
                others[key] = given
        return others


def _reading_saved(model: Any, files: list[str] | None) -> Reading:
    if not files:
        raise CheckpointError(
            "state_dict: cannot bring quantized weights; load a folder, or use lowmm.load()"
        )
    placement = Placement(Checkpoint._of_saved_files([Path(file) for file in files]), model, whole=False)
    read = [
        re.escape(f"{name}.{own}") + r"($|\.)"
        for name in placement.layers()
        for pair in kind_for(placement.modules[name]).parameters_of(placement.modules[name]).items()
        for own in pair
    ]
    model._keys_to_ignore_on_load_unexpected = {*(model._keys_to_ignore_on_load_unexpected or ()), *read}
    placement.prepare(model)
    return Reading(model, placement.layers(), placement.read, placement.bytes_of)


def register(auto: Any) -> None:
    # register_quantization_config() asks for a base class, which would import transformers along with lowmm.
    auto.AUTO_QUANTIZATION_CONFIG_MAPPING["lowmm"] = LowmmConfig
    auto.AUTO_QUANTIZER_MAPPING["lowmm"] = LowmmQuantizer
