"""from_pretrained: other tools' checkpoints, through transformers' own from_pretrained and our quantizer."""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch

from lowmm import _checks
from lowmm._config import LowmmConfig
from lowmm._formats import FLOATS
from lowmm._huggingface import forget_in_config, record_in_config
from lowmm._native import why_unavailable
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._checkpoint import Checkpoint
from lowmm.checkpoints._folder import CheckpointError, read_json
from lowmm.checkpoints._placement import Placement

_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download")


@dataclass
class _Prepared(LowmmConfig):
    """Has the quantizer call `prepare` on the empty model, and move it to `device` before filling it."""

    prepare: Callable[[Any], Any] | None = None
    device: torch.device | None = None


def from_pretrained(
    folder: str | os.PathLike[str],
    *,
    device: torch.device | str | None = None,
    dtype: torch.dtype | Literal["auto"] | None = None,
    weight_only: bool = False,
    fuse: bool = True,
    **options: Any,
) -> Any:
    """A transformers model from a quantized checkpoint, whose layers run on lowmm's kernels.

    The weights stay quantized all the way in. Raises CheckpointError if they cannot be loaded as they are.

    Args:
        folder: a folder, or a model's name on the Hugging Face Hub.
        device: where the whole model goes; by default the CPU.
        dtype: of the activations and of all that is not quantized; by default the config's, or bfloat16.
        weight_only: leave activations unquantized, even where the checkpoint asks for a format.
        fuse: as for quantize_model().
        options: for transformers' from_pretrained, such as `device_map` and `attn_implementation`.
    """
    if device is not None and options.get("device_map") is not None:
        raise ValueError("device: is given, but so is device_map")
    target = None if device is None else _checks.device(device)
    if target is not None and (reason := why_unavailable(target)):
        raise ValueError(f"device: is {device}, but {reason}")
    hub_options = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
    checkpoint = Checkpoint(_local_folder(folder, options.pop("subfolder", ""), hub_options))
    transformers = _import_transformers()
    from lowmm._integrations._loading import Reading

    config = _model_config(transformers, checkpoint)
    if dtype is None or dtype == "auto":
        dtype = config.dtype if config.dtype in FLOATS else torch.bfloat16
    _checks.float_dtype(dtype, "dtype")
    state = checkpoint.other_tensors()
    placements = []

    def prepare(model: Any) -> Reading:
        placement = Placement(checkpoint, model)
        placements.append(placement)
        placement.prepare(model)
        _amend(state, placement)

        def read(name: str, device: torch.device) -> dict[str, QuantizedWeight]:
            changes: dict[str, Any] = {"activations": None, "input_scale": None} if weight_only else {}
            return {
                child: replace(weight, **changes) for child, weight in placement.read(name, device).items()
            }

        return Reading(model, placement.layers(), read, placement.bytes_of)

    options.setdefault("generation_config", _generation_config(transformers, checkpoint.folder, config))
    try:
        model, found = _model_class(transformers, config).from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=dtype,
            quantization_config=_Prepared(fuse=fuse, prepare=prepare, device=target),
            ignore_mismatched_sizes=True,  # so that they are reported, and refused by name below
            output_loading_info=True,
            **options,
        )
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError) as error:
        if placements or options.keys() - {"generation_config", "attn_implementation"}:
            raise  # the config is not at fault, or need not be
        path = checkpoint.folder / "config.json"
        raise CheckpointError(f"{path}: transformers cannot build its model: {error!r}") from error
    _refuse_faults(found, placements[0])
    model.name_or_path = model.config.name_or_path = str(folder)
    if model.hf_quantizer.is_serializable():
        forget_in_config(model)  # transformers refuses to cast a model that has a quantizer
    else:
        model.config.quantization_config = model.hf_quantizer.quantization_config = LowmmConfig()
    record_in_config(model)
    return model


def _local_folder(name: str | os.PathLike[str], subfolder: str, hub_options: dict[str, Any]) -> Path:
    if not isinstance(name, str) or os.path.lexists(name) or os.path.isabs(name):
        return Path(name, subfolder)
    _import_transformers()
    from huggingface_hub import snapshot_download

    within = f"{subfolder}/" if subfolder else ""
    patterns = [within + pattern for pattern in ("*.json", "*.safetensors")]
    try:
        found = snapshot_download(
            name, allow_patterns=patterns, ignore_patterns=f"{within}*/*", **hub_options
        )
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{name}: is not a folder, and the Hub did not give it: {error}") from error
    return Path(found, subfolder)


def _import_transformers() -> Any:
    try:
        import transformers
        import transformers.core_model_loading
    except ImportError as error:
        raise ImportError("from_pretrained needs transformers 5: pip install 'transformers>=5.17'") from error
    return transformers


def _model_config(transformers: Any, checkpoint: Checkpoint) -> Any:
    def unquantized(config: dict[str, Any]) -> dict[str, Any]:
        return {
            key: unquantized(value) if isinstance(value, dict) else value
            for key, value in config.items()
            if key not in ("quantization_config", "compression_config", "auto_map")
        }

    kind = checkpoint.config.get("model_type")
    if kind is None and isinstance(name := checkpoint.config.get("_class_name"), str):
        raise CheckpointError(
            f"{checkpoint.folder}: holds a model of diffusers, and this call opens transformers'; "
            f"import lowmm and use diffusers.{name}.from_pretrained()"
        )
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        raise CheckpointError(
            f"model_type: is {kind!r}, which transformers {transformers.__version__} does not have; "
            "lowmm runs no code from a checkpoint"
        )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(unquantized(checkpoint.config)))
        try:
            return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # transformers' config checks raise exception types of their own
            raise CheckpointError(f"{checkpoint.folder / 'config.json'}: {error}") from error


def _model_class(transformers: Any, config: Any) -> Any:
    for name in config.architectures or ():
        found = getattr(transformers, name, None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    # As the Auto classes do, go by the model's type. The name's ending tells which of them is meant.
    mappings = [transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING]
    if any(name.endswith("ForConditionalGeneration") for name in config.architectures or ()):
        mappings = [mappings[1], transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, mappings[0]]
    for mapping in mappings:
        if type(config) in mapping:
            return mapping[type(config)]
    raise CheckpointError(f"architectures: is {config.architectures}, which transformers does not have")


def _generation_config(transformers: Any, folder: Path, config: Any) -> Any:
    path = folder / "generation_config.json"
    if not path.exists():
        return transformers.GenerationConfig.from_model_config(config)
    settings = read_json(path)
    try:
        return transformers.GenerationConfig.from_dict(settings)
    except (AttributeError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path}: {error}") from error


def _amend(state: dict[str, torch.Tensor], placement: Placement) -> None:
    for name in placement.loose:
        state[name + ".weight"] = placement.loose_values(name)
    # AutoGPTQ writes a bias of zeros for each layer that has none, experts and routers included.
    for bias in [name + ".bias" for name in placement.checkpoint]:
        if bias in state and not placement.has_place(bias) and not state[bias].any():
            del state[bias]


def _refuse_faults(found: dict[str, Any], placement: Placement) -> None:
    for name, shape, wanted in sorted(found["mismatched_keys"]):
        raise CheckpointError(f"{name}: has the shape {list(shape)}, but the config gives {list(wanted)}")
    for name in sorted(found["missing_keys"]):
        if 0 not in placement.plain_shapes[name]:  # an empty weight is dropped along with the placeholders
            raise CheckpointError(f"{name}: is missing from the checkpoint")
    for name in sorted(found["unexpected_keys"]):
        if not placement.is_spare(name):
            raise CheckpointError(
                f"{name}: is in the checkpoint, but the model of its config has no place for it"
            )
