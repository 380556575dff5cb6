"""from_pretrained: transformers loads what is plain, and the quantized layers are then filled one by one."""

import functools
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from lowmm import _checks
from lowmm._alignment import align_linear_layers
from lowmm._formats import FLOATS
from lowmm._huggingface import record_in_config
from lowmm._native import why_unavailable
from lowmm.checkpoints._checkpoint import Checkpoint
from lowmm.checkpoints._folder import CheckpointError, read_json
from lowmm.checkpoints._placement import Placement
from lowmm.nn import StoredWeight
from lowmm.nn._kinds import kind_for


def from_pretrained(
    folder: str | os.PathLike[str],
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype | None = None,
    weight_only: bool = False,
    attn_implementation: str | None = None,
) -> Any:
    """A transformers model from a quantized checkpoint, whose layers run on lowmm's kernels.

    The weights stay quantized all the way in. Raises CheckpointError if they cannot be loaded as they are.

    Args:
        dtype: of the activations and of all that is not quantized; by default the config's, or bfloat16.
        weight_only: leave activations unquantized, even where the checkpoint asks for a format.
        attn_implementation: as for transformers.
    """
    if reason := why_unavailable(_checks.device(device)):
        raise ValueError(f"device: is {device}, but {reason}")
    checkpoint = Checkpoint(folder, device=device)
    transformers = _import_transformers()
    config = _model_config(transformers, checkpoint)
    if dtype is None:
        dtype = config.dtype if config.dtype in FLOATS else torch.bfloat16
    _checks.float_dtype(dtype, "dtype")
    state = checkpoint.other_tensors()

    placements = []

    def make_room(model: Any) -> None:
        placement = Placement(checkpoint, model)
        placements.append(placement)
        _strip(model, placement, state)

    try:
        model, found = _model_class(transformers, config).from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=dtype,
            attn_implementation=attn_implementation,
            generation_config=_generation_config(transformers, checkpoint.folder, config),
            quantization_config=_hook_settings()(make_room),
            ignore_mismatched_sizes=True,  # so that they are reported, and refused by name below
            output_loading_info=True,
        )
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError) as error:
        if placements:  # the empty model was built, so the config is not at fault
            raise
        path = checkpoint.folder / "config.json"
        raise CheckpointError(f"{path}: transformers cannot build its model: {error!r}") from error
    (placement,) = placements
    _refuse_faults(model, found, placement)
    model.name_or_path = model.config.name_or_path = str(folder)
    model.to(device)
    for name in placement.layers():
        weights = placement.read(name)
        if weight_only:
            weights = {
                child: replace(weight, activations=None, input_scale=None)
                for child, weight in weights.items()
            }
        layer, dtypes = placement.modules[name], placement.dtypes[name]
        kind_for(layer).install(
            layer, {child: StoredWeight(weight, dtypes[child]) for child, weight in weights.items()}
        )
    align_linear_layers(model)
    record_in_config(model)
    return model.eval()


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
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise CheckpointError(f"architectures: is {config.architectures}, which transformers does not have")
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def _generation_config(transformers: Any, folder: Path, config: Any) -> Any:
    path = folder / "generation_config.json"
    if not path.exists():
        return transformers.GenerationConfig.from_model_config(config)
    settings = read_json(path)
    try:
        return transformers.GenerationConfig.from_dict(settings)
    except (AttributeError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path}: {error}") from error


def _strip(model: Any, placement: Placement, state: dict[str, torch.Tensor]) -> None:
    """Takes the weights that are quantized out of the model, so that transformers never makes them."""
    for name in placement.layers():
        layer = placement.modules[name]
        for parameter in kind_for(layer).parameters_of(layer):
            # The meta tensor stays as a plain attribute, because the model's _init_weights() reads it.
            vars(layer)[parameter] = layer._parameters.pop(parameter)
        if model.all_tied_weights_keys.pop(f"{name}.weight", None):
            model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    for name in placement.loose:
        state[name + ".weight"] = placement.loose_values(name)
    # AutoGPTQ writes a bias of zeros for each layer that has none, experts and routers included.
    for bias in [name + ".bias" for name in placement.checkpoint]:
        if bias in state and not placement.has_place(bias) and not state[bias].any():
            del state[bias]


def _refuse_faults(model: Any, found: dict[str, Any], placement: Placement) -> None:
    # Under a quantizer, some releases of transformers report a wrong shape, and others load it.
    reported = {name: shape for name, shape, _ in found["mismatched_keys"]}
    for name, tensor in model.state_dict().items():
        if (wanted := placement.plain_shapes[name]) != (shape := reported.get(name, tensor.shape)):
            raise CheckpointError(f"{name}: has the shape {list(shape)}, but the config gives {list(wanted)}")
    for name in sorted(found["missing_keys"]):
        if 0 not in placement.plain_shapes[name]:  # an empty weight is dropped along with the placeholders
            raise CheckpointError(f"{name}: is missing from the checkpoint")
    for name in sorted(found["unexpected_keys"]):
        if not placement.is_spare(name):
            raise CheckpointError(
                f"{name}: is in the checkpoint, but the model of its config has no place for it"
            )


@functools.cache
def _hook_settings() -> Callable[[Callable[[Any], None]], Any]:
    """A quantization config that has transformers call a function on the empty model, and leaves no trace."""
    from transformers.quantizers import HfQuantizer, register_quantizer
    from transformers.utils.quantization_config import QuantizationConfigMixin

    class Settings(QuantizationConfigMixin):  # type: ignore[misc]
        quant_method = "lowmm_loader"

        def __init__(self, prepare: Callable[[Any], None]) -> None:
            self.prepare = prepare

        def to_dict(self) -> dict[str, Any]:
            return {"quant_method": self.quant_method}

    class Hook(HfQuantizer):  # type: ignore[misc]
        is_trainable = False

        def is_serializable(self) -> bool:
            return True

        def preprocess_model(self, model: Any, **_: object) -> None:
            self.quantization_config.prepare(model)

        def postprocess_model(self, model: Any, **_: object) -> None:
            self.remove_quantization_config(model)

    register_quantizer(Settings.quant_method)(Hook)
    return Settings
