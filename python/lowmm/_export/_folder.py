"""export(): from a model's state_dict to the files."""

import copy
import os
import re
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lowmm import _checks, _saved
from lowmm._export._config import quantization_config, transformers_reads_experts
from lowmm._export._layer import Scheme, compressed
from lowmm._export._names import Piece, in_checkpoint, pieces_of, stacked_name
from lowmm._formats import FORMATS
from lowmm._global_scales import joined_layers
from lowmm._huggingface import library_of
from lowmm._weight import QuantizedWeight
from lowmm.nn import QuantizedExperts, QuantizedLayer
from lowmm.nn._kinds import kind_of

State = dict[str, torch.Tensor]


def export(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Writes a quantized transformers model as compressed-tensors, with no code or scale changed.

    The folder may exist, and hold a tokenizer, but no model. Raises ValueError, and writes nothing, if
    compressed-tensors cannot hold one of the layers as it is.
    """
    _checks.model(model)
    if library_of(model) != "transformers":
        raise TypeError(
            f"model: is a {type(model).__name__}, but export() takes transformers' models; "
            "merge any adapter first, or use lowmm.save()"
        )
    path = Path(folder)
    _require_no_model(path)

    state, weights = _split_state(model)
    if not weights:
        raise ValueError("model: has no quantized layer; save_pretrained() writes it as it is")
    skeleton = _skeleton(model, weights)
    _require_same_tensors(skeleton, state, weights)
    for tied, source in skeleton.all_tied_weights_keys.items():
        if tied in state and source in state and not state.pop(tied).equal(state[source]):
            raise ValueError(f"{tied}: differs from {source}, but the config ties them")

    experts = {key: state.pop(key) for key in list(state) if _is_of_experts(skeleton, key)}
    tensors = in_checkpoint(skeleton, state)
    # transformers matches a config against its modules' names, and vLLM against the checkpoint's.
    ignore = [name for name, layer in skeleton.named_modules() if isinstance(layer, nn.Linear)]
    ignore = [name for name in ignore if f"{name}.weight" not in weights]
    ignore += [
        key.removesuffix(".weight")
        for key, part in tensors.items()
        if key.endswith(".weight") and part.dim() == 2
    ]
    for key, stacked in experts.items():
        name = stacked_name(skeleton, key)
        tensors[name] = stacked
        ignore.append(f"re:{re.escape(name.rpartition('.')[0])}($|\\.)")

    schemes: dict[str, Scheme] = {}
    of_experts: list[Scheme] = []
    for piece in pieces_of(skeleton, {key: weight.tensor.shape for key, weight in weights.items()}):
        layer = piece.parameter.rpartition(".")[0]
        try:
            schemes[piece.name], parts = compressed(_cut(weights[piece.parameter], piece))
        except ValueError as error:
            raise ValueError(f"{layer}: {error}") from None
        tensors |= {f"{piece.name}.{name}": part for name, part in parts.items()}
        if piece.expert is None:
            schemes[layer] = schemes[piece.name]
        elif schemes[piece.name] not in of_experts:
            of_experts.append(schemes[piece.name])
    _require_shared_global_scales(weights)
    if of_experts and not transformers_reads_experts(of_experts):
        warnings.warn(
            "transformers 5.17 cannot read experts in this scheme, and may load wrong values; "
            "open the folder with vLLM or lowmm",
            stacklevel=2,
        )

    head = skeleton.get_output_embeddings()
    heads = [name for name, layer in skeleton.named_modules() if layer is head]
    skeleton.config.quantization_config = quantization_config(schemes, ignore, heads)
    _write(skeleton, tensors, path)


def _require_no_model(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder}: is a file, but export() writes a folder")
    for pattern in ("config.json", "generation_config.json", "*.safetensors", "*.safetensors.index.json"):
        for file in folder.glob(pattern):
            raise FileExistsError(f"{file}: exists, and export() replaces no model")


def _split_state(model: nn.Module) -> tuple[State, dict[str, QuantizedWeight]]:
    """The plain tensors, and the weights with scales under their parameters' names."""

    def to_host(_: nn.Module, state: dict[str, Any], prefix: str, __: object) -> None:
        for key in [key for key in state if key.startswith(prefix) and not state[key].is_meta]:
            state[key] = state[key].cpu()  # layer by layer, so that the GPU never holds a second copy

    layers = {
        name: layer
        for name, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, QuantizedLayer)
    }
    hooks = [layer.register_state_dict_post_hook(to_host) for layer in layers.values()]  # type: ignore[no-untyped-call]
    try:
        state = dict(model.state_dict())
    finally:
        for hook in hooks:
            hook.remove()
    for key in (key for key, tensor in state.items() if tensor.is_meta):
        raise ValueError(f"{key}: is offloaded or on the meta device, so it has no values to export")

    weights = {}
    for name, layer in layers.items():
        for parameter, shape in layer.replaced_shapes().items():
            key, prefix = f"{name}.{parameter}", f"{name}.{layer.CHILDREN[parameter]}."
            weight = _saved.deserialize(state, prefix)
            for part in _saved.NAMES:
                state.pop(prefix + part, None)
            dtype = state.pop(key).dtype
            if not FORMATS[weight.tensor.format].scaled:
                state[key] = layer.oriented(layer, weight.tensor.data).reshape(shape).to(dtype)
            elif isinstance(layer, nn.Embedding):
                state[key] = weight.dequantize(dtype)
            elif isinstance(layer, nn.Linear | QuantizedExperts):
                weights[key] = weight
            else:
                raise ValueError(
                    f"{name}: is a {layer._original_class.__name__}, but compressed-tensors holds only "
                    "nn.Linear and experts; quantize with it in skip"
                )
    return state, weights


def _skeleton(model: Any, weights: dict[str, QuantizedWeight]) -> Any:
    """The model as its reader will build it, on the meta device."""
    config = copy.deepcopy(model.config)
    head = model.get_output_embeddings()
    untied = any(model.get_submodule(key.rpartition(".")[0]) is head for key in weights)
    for each in (config, config.get_text_config()):
        vars(each).pop("quantization_config", None)
        if untied:
            each.tie_word_embeddings = False
    with torch.device("meta"):
        skeleton = model._from_config(config, dtype=model.dtype)
    if model.can_generate():
        skeleton.generation_config = model.generation_config
    return skeleton


def _require_same_tensors(skeleton: nn.Module, state: State, weights: dict[str, QuantizedWeight]) -> None:
    expected = {key: tensor.shape for key, tensor in skeleton.state_dict().items()}
    for key in sorted(expected.keys() ^ {*state, *weights}, key=expected.__contains__):
        which = "lacks" if key in expected else "has"
        raise ValueError(
            f"model: {which} {key}, unlike the model that its config describes; merge any adapter first"
        )
    sizes = {key: torch.Size(tensor.shape).numel() for key, tensor in state.items()}
    sizes |= {key: torch.Size(weight.tensor.shape).numel() for key, weight in weights.items()}
    for key in (key for key, size in sizes.items() if size != expected[key].numel()):
        raise ValueError(f"{key}: does not have the shape {list(expected[key])}, which the config gives it")


def _is_of_experts(skeleton: nn.Module, key: str) -> bool:
    layer, _, parameter = key.rpartition(".")
    return (
        parameter in QuantizedExperts.CHILDREN and kind_of(skeleton.get_submodule(layer)) is QuantizedExperts
    )


def _require_shared_global_scales(weights: dict[str, QuantizedWeight]) -> None:
    """vLLM joins these layers, and takes one of their global scales for all."""
    scales = {key.removesuffix(".weight"): weight.tensor.global_scale for key, weight in weights.items()}
    for names in joined_layers([name for name, scale in scales.items() if scale is not None]):
        if len({float(scales[name]) for name in names}) > 1:  # type: ignore[arg-type]
            raise ValueError(
                f"{names[0]}: has another nvfp4 global scale than {names[-1]}, with which vLLM would "
                "compute wrong values; quantize the plain model with one call of quantize_model()"
            )


def _cut(weight: QuantizedWeight, piece: Piece) -> QuantizedWeight:
    if piece.expert is None:
        return weight
    tensor = weight.tensor[piece.expert].narrow(0, piece.first_row, piece.rows)
    if tensor.format != weight.tensor.format and FORMATS[weight.tensor.format].block_rows:
        raise ValueError(f"has {weight.tensor.format} blocks that span its gate and up projections")
    return replace(weight, tensor=tensor)


def _write(skeleton: Any, tensors: State, folder: Path) -> None:
    """The files come into the folder only once all are whole, and config.json comes last."""
    seen = set()
    for key, tensor in tensors.items():
        storage = (tensor.device, tensor.untyped_storage().data_ptr())
        if storage in seen:  # save_pretrained() would keep only one of them
            tensors[key] = tensor.clone()
        seen.add(storage)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".lowmm-", dir=folder) as new:
        skeleton.save_pretrained(new, state_dict=tensors, save_original_format=False, max_shard_size="5GB")
        mode = Path(new, "config.json").stat().st_mode  # safetensors' own files ignore the umask
        for file in sorted(Path(new).iterdir(), key=lambda file: file.name == "config.json"):
            file.chmod(mode)
            file.replace(folder / file.name)
