"""A quantized model as one safetensors file."""

import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from lowmm import _checks, _saved
from lowmm._huggingface import fp32_rule
from lowmm._model import finish
from lowmm._replace import replacement_for
from lowmm._tied import WEIGHT_KEYS, repeats_of, tied_layers
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints import _comfyui
from lowmm.checkpoints._folder import CheckpointError, open_safetensors
from lowmm.nn import QuantizedEmbedding, QuantizedLayer, StoredWeight
from lowmm.nn._kinds import expected_shapes, kind_for

_TIED = ".quantized"  # ends the key in the metadata by which a layer names the embedding that it repeats


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Writes the model's state_dict as safetensors. An earlier file stays whole until the new one is.

    Raises CheckpointError if `path` is some other kind of file.
    """
    _checks.model(model)
    _refuse_other_kinds(Path(path))

    def to_host(_: nn.Module, state: dict[str, Any], prefix: str, __: object) -> None:
        for key in [prefix + name for name in _saved.NAMES if prefix + name in state]:
            state[key] = state[key].cpu()  # layer by layer, so that the GPU never holds a second copy

    def without_repeats(_: nn.Module, state: dict[str, Any], *__: object) -> None:
        for key in [f"{name}.{key}" for name in repeats for key in WEIGHT_KEYS]:
            state.pop(key, None)

    repeats = repeats_of(model)
    metadata = {"format": "pt"} | {name + _TIED: first for name, first in repeats.items()}
    stored = [module for module in model.modules() if isinstance(module, StoredWeight)]
    hooks = [module.register_state_dict_post_hook(to_host) for module in stored]  # type: ignore[no-untyped-call]
    hooks.append(model.register_state_dict_post_hook(without_repeats))
    try:
        with replacement_for(Path(path)) as new:
            safetensors.torch.save_model(model, str(new), metadata)
    finally:
        for hook in hooks:
            hook.remove()


def _refuse_other_kinds(path: Path) -> None:
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    try:
        with open_safetensors(path):
            pass
    except CheckpointError:
        raise CheckpointError(
            f"{path}: exists and is not a safetensors file, so it is not replaced"
        ) from None


def load(model: nn.Module, path: str | os.PathLike[str], *, fuse: bool = True) -> None:
    """Fills the model from a file of save(), converting the layers that are quantized there.

    The model may be quantized already, or not, or be on the meta device, from which it comes to the CPU.
    A file that does not fit is refused before anything changes. `fuse` is as for quantize_model().
    """
    _checks.model(model)
    if Path(path).is_dir():
        raise CheckpointError(f"{path}: is a folder, which from_pretrained() opens; load() takes one file")
    with open_safetensors(Path(path)) as file:
        state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _comfyui.is_comfyui(state, metadata := file.metadata() or {}):
            state = _comfyui.as_saved(model, state, metadata)
    modules = dict(model.named_modules(remove_duplicate=False))
    for key, first in metadata.items():
        for own in WEIGHT_KEYS if key.endswith(_TIED) else ():
            if f"{first}.{own}" in state:
                state.setdefault(f"{key.removesuffix(_TIED)}.{own}", state[f"{first}.{own}"])
    plain_embeddings = _take_plain_embeddings(state, modules)
    modules = {name: module for name, module in modules.items() if name not in plain_embeddings}
    layers = take_quantized_layers(state, modules)

    keeps_fp32 = fp32_rule(model)

    def dtype_for(key: str, dtype: torch.dtype, saved: torch.Tensor | None) -> torch.dtype:
        """The model's dtype, unless that would narrow what its library keeps in FP32."""
        was_fp32 = saved is None or saved.dtype == torch.float32
        return torch.float32 if was_fp32 and keeps_fp32(key, dtype) else dtype

    dtypes = {}
    for name in layers:
        for parameter, child, dtype in _weights_of(modules[name]):
            key = f"{name}.{parameter}".removeprefix(".")
            is_placeholder = key in state and _saved.is_placeholder(state[key].shape)
            dtypes[name, child] = dtype_for(key, dtype, state.pop(key) if is_placeholder else None)

    wanted = _plain_tensors(modules, layers)
    by_identity = {id(tensor): state[name] for name, tensor in wanted.items() if name in state}
    for name, tensor in wanted.items():
        if id(tensor) not in by_identity:  # the file holds only one of each set of tied tensors
            raise CheckpointError(f"{name}: is missing from {path}")
        saved = state.setdefault(name, by_identity[id(tensor)])
        if saved.shape != tensor.shape:
            raise CheckpointError(f"{name}: is {list(saved.shape)}, but the model's is {list(tensor.shape)}")
    if extra := sorted(state.keys() - wanted.keys()):
        raise CheckpointError(f"{extra[0]}: is in {path}, but has no place in the model")

    # Joining layers moves their weights, which a captured graph may read if they keep their formats.
    fuse = fuse and not all(_has_formats(modules[name], weights) for name, weights in layers.items())
    for name, values in plain_embeddings.items():
        model.get_submodule(name).load_state_dict({"weight": values}, strict=False)
    for name, weights in layers.items():
        _install(modules[name], {child: (weight, dtypes[name, child]) for child, weight in weights.items()})
    for name, tensor in {id(tensor): (name, tensor) for name, tensor in wanted.items()}.values():
        saved = by_identity[id(tensor)]
        _fill(tensor, saved, dtype_for(name, tensor.dtype, saved))
    finish(model, fuse)


def _take_plain_embeddings(
    state: dict[str, torch.Tensor], modules: dict[str, nn.Module]
) -> dict[str, torch.Tensor]:
    """Removes and returns the weights of embeddings that are plain in `state`, but quantized in the model."""
    plain: dict[str, torch.Tensor] = {}
    for group in tied_layers(modules):
        names = [name for name in group if isinstance(modules[name], QuantizedEmbedding)]
        values = next((state[key] for name in names if (key := f"{name}.weight") in state), None)
        if values is not None and values.shape == modules[names[0]].weight.shape:
            plain |= {name: state.pop(f"{name}.weight", values) for name in names}
    return plain


@torch.no_grad()
def _fill(tensor: torch.Tensor, saved: torch.Tensor, dtype: torch.dtype) -> None:
    """Gives `tensor` the saved values and the dtype. It stays the same object, so tied tensors stay tied."""
    if tensor.is_meta:
        filled = saved.to(dtype, copy=True)
        is_parameter = isinstance(tensor, nn.Parameter)
        torch.utils.swap_tensors(
            tensor, nn.Parameter(filled, tensor.requires_grad) if is_parameter else filled
        )
    elif tensor.dtype == dtype:
        tensor.copy_(saved)
    else:
        tensor.data = saved.to(tensor.device, dtype, copy=True)


def _has_formats(layer: nn.Module, weights: dict[str, QuantizedWeight]) -> bool:
    return isinstance(layer, QuantizedLayer) and all(
        getattr(layer, child)._packing.format == weight.tensor.format
        and weight.activations in (getattr(layer, child).activations, "tf32")
        for child, weight in weights.items()
    )


def _weights_of(layer: nn.Module) -> list[tuple[str, str, torch.dtype]]:
    """Each weight's parameter name, child name and dtype, whether or not the layer is quantized yet."""
    if isinstance(layer, QuantizedLayer):
        children = {name: layer.CHILDREN[name] for name in layer.replaced_shapes()}
        return [(name, child, getattr(layer, child).dtype) for name, child in children.items()]
    children = kind_for(layer).parameters_of(layer)
    return [(name, child, layer.get_parameter(name).dtype) for name, child in children.items()]


def take_quantized_layers(
    state: dict[str, torch.Tensor], modules: dict[str, nn.Module]
) -> dict[str, dict[str, QuantizedWeight]]:
    """Removes the quantized weights from `state`, and returns them by layer name and child name."""
    layers: dict[str, dict[str, QuantizedWeight]] = {}
    for prefix in [key.removesuffix(_saved.HEADER) for key in state if key.endswith("." + _saved.HEADER)]:
        try:
            weight = _saved.deserialize(state, prefix)
        except ValueError as error:
            raise CheckpointError(str(error)) from None
        name, _, child = prefix[:-1].rpartition(".")
        shape = expected_shapes(modules[name]).get(child) if name in modules else None
        if shape != weight.tensor.shape:
            found = f"the model's is {list(shape)}" if shape else "the model has no such layer"
            raise CheckpointError(f"{prefix}data: is {list(weight.tensor.shape)}, but {found}")
        layers.setdefault(name, {})[child] = weight
        for part in _saved.NAMES:
            state.pop(prefix + part, None)
    for name, layer in modules.items():
        if name in layers or isinstance(layer, QuantizedLayer):
            for child in expected_shapes(layer).keys() - layers.get(name, {}).keys():
                raise CheckpointError(f"{name}.{child}.{_saved.HEADER}: is missing".removeprefix("."))
    return layers


def _plain_tensors(modules: dict[str, nn.Module], quantized: dict[str, Any]) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, module in modules.items():
        kind = kind_for(module) if name in quantized else None
        left_out = module._non_persistent_buffers_set | set(kind.parameters_of(module) if kind else ())
        for own, tensor in (module._parameters | module._buffers).items():
            if tensor is not None and own not in left_out:
                tensors[f"{name}.{own}" if name else own] = tensor
    return tensors


def _install(layer: nn.Module, weights: dict[str, tuple[QuantizedWeight, torch.dtype]]) -> None:
    kind = kind_for(layer)
    if isinstance(layer, QuantizedLayer):
        for child, (weight, dtype) in weights.items():
            stored = getattr(layer, child)
            stored.load_state_dict(_saved.serialize(weight))
            stored.dtype = dtype
        return
    old = layer.get_parameter(next(iter(kind.parameters_of(layer))))
    device = "cpu" if old.is_meta else old.device
    kind.install(
        layer, {child: StoredWeight(weight.to(device), dtype) for child, (weight, dtype) in weights.items()}
    )
