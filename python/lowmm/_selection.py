"""Which of a model's layers are converted, and to which formats."""

import warnings
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from torch import nn

from lowmm._adapters import roles_of
from lowmm._formats import FLOATS, FORMATS, parse_kernel
from lowmm._fused._autoencoders import sensitive_layers
from lowmm._native import why_unavailable
from lowmm._report import Report
from lowmm.nn import QuantizedConv, QuantizedLayer
from lowmm.nn._kinds import kind_of

Skip = str | Iterable[str] | Callable[[str, nn.Module], bool]
Formats = tuple[str | None, str]  # of the activations, where None is the layer's dtype, and of the weights

_CONV_KERNELS = {
    "bf16": ("bf16", "bf16"),
    "fp32_as_bf16": ("bf16", "bf16"),
    "fp16": ("fp16", "fp16"),
    "fp8_tensor": ("fp8_tensor", "fp8_tensor"),
    "fp8_tensor:fp8_row": ("fp8_tensor", "fp8_row"),
}
_HEADS = ("lm_head", "embed_out")
_TOP_LEVEL_HEADS = ("head", "output", "output_layer", "score", "classifier")
_GATES = ("gate", "gating", "shared_expert_gate")


class Selection:
    """Chooses a model's layers and their formats, and changes none.

    Attributes:
        chosen: by layer name, the formats.
        report: so far, the layers that are skipped.
    """

    def __init__(
        self,
        model: nn.Module,
        kernel: str,
        skip: Skip,
        conv_kernel: str | None,
        include_head: bool,
        include_routers: bool,
    ) -> None:
        formats = formats_of(kernel)
        if formats[0] in FORMATS and FORMATS[formats[0]].scaled and not FORMATS[formats[1]].scaled:
            warnings.warn(
                f'kernel: "{kernel}" quantizes the activations and not the weights; the order is A:W, '
                f'as in "{formats[1]}:{formats[0]}"',
                stacklevel=3,
            )
        conv_formats = _conv_formats(formats, conv_kernel)
        self.modules = modules = dict(model.named_modules())
        roles = roles_of(modules)
        skipped_by_caller = _skip_rule(skip, modules)
        head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None  # type: ignore[operator]
        heads = {
            *_TOP_LEVEL_HEADS,
            *(roles[name].base_name for name, layer in modules.items() if layer is head),
        }

        in_fp8 = conv_kernel is None and conv_formats is not None and FORMATS[conv_formats[1]].scaled
        in_bf16 = sensitive_layers(modules) if in_fp8 else set()  # FP16 could overflow where FP8 did not

        self._roles, self._is_skipped = roles, skipped_by_caller
        self.report = report = Report()
        self.chosen: dict[str, Formats] = {}
        for name, layer in modules.items():
            kind = kind_of(layer)
            own_formats = conv_formats if kind is QuantizedConv else formats
            own_formats = _CONV_KERNELS["bf16"] if layer in in_bf16 else own_formats
            role = roles[name]
            if kind is None:
                if reason := _unknown_layer(name, layer):
                    report.skipped[name] = reason
            elif role.why_kept and not isinstance(layer, QuantizedLayer):
                report.skipped[name] = role.why_kept
            elif skipped_by_caller(name, layer):
                report.skipped[name] = "named in skip"
            elif not include_head and (role.base_name in heads or role.base_name.endswith(_HEADS)):
                report.skipped[name] = "the output head"
            elif not include_routers and _is_router(name, modules):
                report.skipped[name] = "a router"
            elif reason := why_not_convertible(kind, layer):
                report.skipped[name] = reason
            elif own_formats is None:
                report.skipped[name] = f"convolutions have no {kernel} kernel; see conv_kernel"
            else:
                _require_device(name, kind, layer)
                self.chosen[name] = own_formats


def formats_of(kernel: str) -> Formats:
    if kernel == "fp32_as_bf16":
        return "bf16", "bf16"
    if kernel == "tf32":
        return "tf32", "fp32"
    activations, weights = parse_kernel(kernel)
    weight_only = ":" not in kernel and FORMATS[weights].weight_only
    return None if weight_only else activations, weights


def _conv_formats(formats: Formats, conv_kernel: str | None) -> Formats | None:
    if conv_kernel is not None:
        if conv_kernel not in _CONV_KERNELS:
            raise ValueError(
                f"conv_kernel: is {conv_kernel!r}, but must be one of {', '.join(_CONV_KERNELS)}"
            )
        return _CONV_KERNELS[conv_kernel]
    if formats in _CONV_KERNELS.values():
        return formats
    all_fp8 = all(name is not None and name.startswith("fp8_") for name in formats)
    return _CONV_KERNELS["fp8_tensor:fp8_row"] if all_fp8 else None


def _skip_rule(skip: Skip, modules: dict[str, nn.Module]) -> Callable[[str, nn.Module], bool]:
    if callable(skip):
        return skip
    patterns = [skip] if isinstance(skip, str) else list(skip) if isinstance(skip, Iterable) else [skip]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"skip: is {skip!r}, but must be names or a function")

    def matches(name: str, pattern: str) -> bool:
        return fnmatchcase(f".{name}.", f"*.{pattern}.*")

    for pattern in patterns:
        if not any(matches(name, pattern) for name in modules):
            warnings.warn(f'skip: "{pattern}" matches no layer', stacklevel=4)
    return lambda name, _: any(matches(name, pattern) for pattern in patterns)


def _is_router(name: str, modules: dict[str, nn.Module]) -> bool:
    while name:
        parent, _, last = name.rpartition(".")
        beside_experts = any("expert" in sibling for sibling in modules[parent]._modules)
        if last == "router" or (last in _GATES and beside_experts):
            return True
        if type(modules[name]).__name__.endswith(("Router", "Gating")):
            return True
        name = parent
    return False


def _unknown_layer(name: str, layer: nn.Module) -> str:
    """Why a module stays as it is, if a user might expect otherwise."""
    ranks = [weight.dim() for weight in layer.parameters(recurse=False) if not nn.parameter.is_lazy(weight)]
    kind = type(layer).__name__
    if kind.endswith("Router") and 2 in ranks:
        return "a router"
    if isinstance(layer, nn.modules.conv._ConvNd | nn.MultiheadAttention) or ("Expert" in kind and ranks):
        return f"{kind} is not supported"
    return ""


def why_not_convertible(kind: type[QuantizedLayer], layer: nn.Module) -> str:
    if isinstance(layer, QuantizedLayer):
        return "already quantized"
    weights = [layer._parameters[name] for name in kind.parameters_of(layer)]
    if not weights or any(type(weight) is not nn.Parameter for weight in weights):
        return "its weight is not an ordinary parameter"
    for weight in weights:
        assert weight is not None
        if weight.dtype not in FLOATS:
            return f"its weight is {weight.dtype}"
        if weight.is_meta and hasattr(layer, "_hf_hook"):
            return "its weight is offloaded"
    if taken := [child for child in kind.CHILDREN.values() if hasattr(layer, child)]:
        return f"it has an attribute {taken[0]}, a name that lowmm needs"
    return kind.why_unsupported(layer)


def _require_device(name: str, kind: type[QuantizedLayer], layer: nn.Module) -> None:
    for parameter in kind.parameters_of(layer):
        device = layer.get_parameter(parameter).device
        if device.type != "meta" and (reason := why_unavailable(device)):
            raise ValueError(f"model: has {name} on {device}, but {reason}")
