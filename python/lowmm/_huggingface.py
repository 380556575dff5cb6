"""The conventions of transformers' and diffusers' models, followed without importing either package."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from lowmm._tied import WEIGHT_KEYS, repeats_of
from lowmm.nn import QuantizedLayer

_BASE_CLASSES = (("transformers", "PreTrainedModel"), ("diffusers", "ModelMixin"))


def library_of(module: nn.Module) -> str | None:
    ancestry = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(module).__mro__}
    return next((library for library, name in _BASE_CLASSES if (library, name) in ancestry), None)


def _outermost_models(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, str, Any]]:
    """The library, state_dict prefix and module of each model that is not part of another."""
    if library := library_of(module):
        yield library, prefix, module
        return
    for name, child in module.named_children():
        yield from _outermost_models(child, f"{prefix}{name}.")


def record_in_config(root: nn.Module) -> None:
    """Names lowmm as the quantization method in the config of each model that has quantized layers."""
    for library, _, model in _outermost_models(root):
        is_hooked = _leave_out_repeats in model._state_dict_pre_hooks.values()
        if library == "transformers" and not is_hooked and repeats_of(model):
            model.register_state_dict_pre_hook(_leave_out_repeats)
        config = getattr(model, "config", None)
        if config is None or getattr(config, "quantization_config", None):
            continue
        if any(isinstance(layer, QuantizedLayer) for layer in model.modules()):
            settings = {"quant_method": "lowmm"}
            if library == "transformers":
                config.quantization_config = settings
            else:
                model.register_to_config(quantization_config=settings)


def _leave_out_repeats(model: Any, *_: object) -> None:
    """Has save_pretrained() write a quantized embedding once, for the layers that the config ties to it.

    It runs at each state_dict(), since a layer may have been replaced.
    """
    sources = model.get_expanded_tied_weights_keys(all_submodels=True)

    def source_of(name: str) -> str:
        return str(sources.get(f"{name}.weight", f"{name}.weight"))

    repeats = [name for name, first in repeats_of(model).items() if source_of(name) == source_of(first)]
    ignored = set(model._keys_to_ignore_on_save or ()) - vars(model).get("_lowmm_repeats", set())
    model._lowmm_repeats = {f"{name}.{key}" for name in repeats for key in WEIGHT_KEYS} - ignored
    model._keys_to_ignore_on_save = ignored | model._lowmm_repeats


def forget_in_config(root: nn.Module) -> None:
    """Removes every mark of quantization from the models, which are plain again."""
    for library, _, model in _outermost_models(root):
        for name in ("hf_quantizer", "quantization_method", "is_quantized"):
            vars(model).pop(name, None)
        if library == "diffusers":
            kept = {key: value for key, value in model.config.items() if key != "quantization_config"}
            model._internal_dict = type(model._internal_dict)(kept)
            continue
        for config in [module.config for module in model.modules() if library_of(module)]:
            for name in ("quantization_config", "_is_quantized"):
                vars(config).pop(name, None)


def fp32_rule(root: nn.Module) -> Callable[[str, torch.dtype], bool]:
    """Whether the model's own from_pretrained() keeps a state_dict key in FP32 when it loads in a dtype."""
    models = list(_outermost_models(root))

    def keeps(key: str, dtype: torch.dtype) -> bool:
        return dtype in (torch.float16, torch.bfloat16) and any(
            key.startswith(prefix) and _keeps(library, model, key.removeprefix(prefix), dtype)
            for library, prefix, model in models
        )

    return keeps


def _keeps(library: str, model: Any, key: str, dtype: torch.dtype) -> bool:
    listed = model._keep_in_fp32_modules or ()
    if library == "diffusers":
        return any(part in key.split(".") for part in ([listed] if isinstance(listed, str) else listed))
    strict = getattr(model, "_keep_in_fp32_modules_strict", None) or ()
    patterns = (*strict, *listed) if dtype == torch.float16 else strict
    return any(re.search(pattern.replace("*", ".*"), key) for pattern in patterns)
