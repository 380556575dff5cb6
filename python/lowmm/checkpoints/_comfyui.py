"""ComfyUI's single files with scaled FP8, turned into the tensors that lowmm.save() would have written.

A file marks its quantized layers in one of three ways: a tensor `scaled_fp8` beside scales named
`scale_weight` and `scale_input`; `_quantization_metadata` in its header; or JSON in a tensor `comfy_quant`
of each layer. The last two name the scales `weight_scale` and `input_scale`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from lowmm import _saved
from lowmm._huggingface import library_of
from lowmm._tensor import QuantizedTensor
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._layer import Layer, setting

State = dict[str, torch.Tensor]

_HEADER = "_quantization_metadata"
_PREFIX = "model.diffusion_model."  # of the denoiser, in a file that may also hold a VAE and text encoders
_TOKENIZERS = ("spiece_model", "tekken_model")
_SCALES = ("scale_weight", "scale_input", "weight_scale", "input_scale", "weight_scale_2", "pre_quant_scale")
_ELEMENTS = {"float8_e4m3fn": torch.float8_e4m3fn, "float8_e5m2": torch.float8_e5m2}
_FAMILIES = {torch.float8_e4m3fn: "fp8", torch.float8_e5m2: "e5m2"}
_MOST_JSON_BYTES = 1 << 16


@dataclass(frozen=True)
class _Scaled:
    data: torch.Tensor
    scale: torch.Tensor
    input_scale: torch.Tensor | None
    weight_only: bool


def is_comfyui(state: Mapping[str, torch.Tensor], metadata: Mapping[str, str]) -> bool:
    return _HEADER in metadata or any(
        key.rpartition(".")[2] in ("scaled_fp8", "comfy_quant") for key in state
    )


def as_saved(model: nn.Module, state: State, metadata: Mapping[str, str]) -> State:
    """The file's tensors under the model's names, with its linear layers still in FP8."""
    layers = _header_layers(metadata)
    if any(key.startswith(_PREFIX) for key in state):
        others = {key.rpartition(".")[0] for key in state if not key.startswith(_PREFIX)}
        layers = {name.removeprefix(_PREFIX): each for name, each in layers.items() if name not in others}
        state = {key.removeprefix(_PREFIX): part for key, part in state.items() if key.startswith(_PREFIX)}
    state = {key: part for key, part in state.items() if key not in _TOKENIZERS}
    scaled = _take_scaled(state, layers)

    # A stand-in shows where each row goes. It has two columns: the weight's number, and the row's.
    names, sources = list(scaled), list(scaled.values())
    for number, (name, source) in enumerate(scaled.items()):
        rows = torch.arange(len(source.data), device="cpu")
        state[f"{name}.weight"] = torch.stack([torch.full_like(rows, ~number), rows], 1)
    modules = dict(model.named_modules(remove_duplicate=False))
    has_own_names = all(key.rpartition(".")[0] in modules for key in state)
    renamed = state if has_own_names else _in_diffusers_names(model, state)

    # ComfyUI never quantizes a text encoder's activations.
    is_text = library_of(model) == "transformers"
    unused, saved = set(range(len(names))), {}
    for key, part in renamed.items():
        if part.dtype != torch.int64 or part.dim() != 2 or not part.numel() or part.min() >= 0:
            saved[key] = part
            continue
        name = key.removesuffix(".weight")
        if part.shape[1] != 2 or part[:, 0].max() >= 0 or part[:, 1].min() < 0:
            raise CheckpointError(f"{key}: is quantized, but diffusers rearranges its columns on loading")
        unused -= set((~part[:, 0]).unique().tolist())
        weight = _gathered(key, sources, ~part[:, 0], part[:, 1], is_text)
        if isinstance(modules.get(name), nn.Linear):
            saved |= {f"{name}.quantized.{own}": each for own, each in _saved.serialize(weight).items()}
        else:
            saved[key] = weight.dequantize()
    for number in unused:
        raise CheckpointError(f"{names[number]}.weight: has no place in the model")
    return saved


def _parsed(text: str | bytes, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{name}: is not JSON: {error}") from None


def _header_layers(metadata: Mapping[str, str]) -> dict[str, Any]:
    if _HEADER not in metadata:
        return {}
    header = setting({_HEADER: _parsed(metadata[_HEADER], _HEADER)}, _HEADER, dict)
    layers: dict[str, Any] = setting(header, "layers", dict)
    return layers


def _take_scaled(state: State, layers: dict[str, Any]) -> dict[str, _Scaled]:
    """Removes the scales and marks from `state`, and returns the matrices that have a scale.

    Any other weight that has one, such as a convolution's, is dequantized in `state`.
    """
    mark = state.pop("scaled_fp8", None)
    for key in list(state):
        name, _, part = key.rpartition(".")
        if part == "comfy_quant":
            text = state.pop(key).flatten()[:_MOST_JSON_BYTES].view(torch.uint8)
            layers.setdefault(name, _parsed(bytes(text.tolist()), key))
        elif part == "scale_weight" and mark is not None:
            # A mark of two elements asks for unquantized activations.
            layers[name] = {"format": None, "full_precision_matrix_mult": mark.numel() == 2}

    scaled = {}
    for name, settings in layers.items():
        layer = Layer(state, name, torch.device("cpu"), None)
        source = _read(layer, settings if isinstance(settings, dict) else {"format": settings})
        for key in layer.taken:
            del state[key]
        if source.data.dim() == 2:
            scaled[name] = source
        else:
            state[f"{name}.weight"] = source.data.float() * source.scale
    for key in (key for key in state if key.rpartition(".")[2] in _SCALES):
        raise CheckpointError(f"{key}: is not part of a layer in scaled FP8, and may change the values")
    return scaled


def _read(layer: Layer, settings: Mapping[str, Any]) -> _Scaled:
    is_old = layer.has("scale_weight")
    dtypes = list(_FAMILIES)
    if not is_old:
        try:
            dtypes = [_ELEMENTS[setting(settings, "format", list(_ELEMENTS))], torch.uint8]
        except CheckpointError as error:
            raise CheckpointError(f"{layer.name}: its {error}") from None
    data = layer.take("weight", dtypes, *[(None,) * rank for rank in (2, 1, 3, 4, 5)])
    scale = layer.one_scale("scale_weight" if is_old else "weight_scale")
    input_name = "scale_input" if is_old else "input_scale"
    input_scale = layer.one_scale(input_name) if layer.has(input_name) else None
    if is_old and input_scale == 1:  # such files hold 1 where nothing was calibrated
        input_scale = None
    data = data.view(dtypes[0]) if data.dtype == torch.uint8 else data
    return _Scaled(data, scale, input_scale, bool(settings.get("full_precision_matrix_mult")))


def _in_diffusers_names(model: Any, state: State) -> State:
    """By the conversion of diffusers' own from_single_file(), for the models that have one."""
    if not hasattr(model, "from_single_file"):
        return state
    from diffusers.loaders.single_file_model import SINGLE_FILE_LOADABLE_CLASSES

    for kind in type(model).__mro__:
        if entry := SINGLE_FILE_LOADABLE_CLASSES.get(kind.__name__):
            try:
                converted: State = entry["checkpoint_mapping_fn"](checkpoint=dict(state), config=model.config)
            except (LookupError, RuntimeError, ValueError) as error:
                raise CheckpointError(
                    f"{kind.__name__}: the file is not of this model, or diffusers cannot convert its "
                    f"quantized layers: {error!r}"
                ) from None
            return converted
    return state


def _gathered(
    key: str, sources: list[_Scaled], numbers: torch.Tensor, rows: torch.Tensor, weight_only: bool
) -> QuantizedWeight:
    """The matrix whose row i is row rows[i] of sources[numbers[i]]."""
    runs, lengths = numbers.unique_consecutive(return_counts=True)
    used = [sources[number] for number in runs.tolist()]
    first = used[0]
    if any((each.data.dtype, each.data.shape[1]) != (first.data.dtype, first.data.shape[1]) for each in used):
        raise CheckpointError(f"{key}: joins weights of different types or widths")
    parts = [_rows(each.data, own) for each, own in zip(used, rows.split(lengths.tolist()), strict=True)]
    family = _FAMILIES[first.data.dtype]
    if len(used) == 1:
        tensor = QuantizedTensor(f"{family}_tensor", parts[0].shape, parts[0], first.scale)
    else:
        data, scales = torch.cat(parts), torch.stack([each.scale for each in used]).repeat_interleave(lengths)
        tensor = QuantizedTensor(f"{family}_row", data.shape, data, scales)
    if weight_only or any(each.weight_only for each in used):
        return QuantizedWeight(tensor)
    if len(used) == 1 and first.input_scale is not None:
        return QuantizedWeight(tensor, f"{family}_tensor", first.input_scale)
    return QuantizedWeight(tensor, "fp8_row")


def _rows(data: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """A view where they follow each other, so that the file is not held twice."""
    if (rows.diff() == 1).all():
        return data.narrow(0, int(rows[0]), len(rows))
    return data.view(torch.uint8)[rows].view(data.dtype)
