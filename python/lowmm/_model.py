"""quantize_model: converts a model's layers in place, one at a time."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import torch
from torch import nn

from lowmm import _checks, _fused
from lowmm._adapters import roles_of
from lowmm._alignment import align_linear_layers, aligned
from lowmm._formats import FLOAT_NAMES, FLOATS, FORMATS, parse_kernel
from lowmm._fused._autoencoders import sensitive_layers
from lowmm._global_scales import joined_layers, shared_global_scales
from lowmm._huggingface import forget_in_config, record_in_config
from lowmm._native import why_unavailable
from lowmm._tied import share_embeddings, tied_layers
from lowmm._weight import QuantizedWeight
from lowmm.nn import QuantizedConv, QuantizedEmbedding, QuantizedLayer, StoredWeight
from lowmm.nn._kinds import kind_for, kind_of
from lowmm.nn._rounding import rounded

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


@dataclass
class Report:
    """What quantize_model() did, by layer name. Printing it gives a summary."""

    converted: dict[str, str] = field(default_factory=dict)  # each layer's kernel
    skipped: dict[str, str] = field(default_factory=dict)  # each layer's reason
    bytes_before: int = 0  # of the converted weights
    bytes_after: int = 0  # with any plain copy that a tied layer keeps
    fused: dict[str, str] = field(default_factory=dict)  # each module's steps that share a call

    def __str__(self) -> str:
        sizes = f"{self.bytes_before / 1e6:.1f} MB to {self.bytes_after / 1e6:.1f} MB"
        lines = [f"converted {len(self.converted)} layers, from {sizes}", *_tally(self.converted)]
        if self.fused:
            lines += [f"fused {len(self.fused)} modules", *_tally(self.fused)]
        if self.skipped:
            lines += [f"skipped {len(self.skipped)}", *_tally(self.skipped)]
        return "\n".join(lines)


def _tally(layers: dict[str, str]) -> list[str]:
    by_label: dict[str, list[str]] = {}
    for name, label in layers.items():
        by_label.setdefault(label, []).append(name)
    return [
        f"  {label}: {names[0]}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
        for label, names in by_label.items()
    ]


def quantize_model(
    model: nn.Module,
    kernel: str,
    *,
    skip: Skip = (),
    conv_kernel: str | None = None,
    include_head: bool = False,
    include_routers: bool = False,
    fuse: bool = True,
) -> Report:
    """Quantizes the model's linear layers, experts and convolutions in place, and fuses their work.

    If it fails, each layer is either converted or as it was, and a second call goes on from there.

    Args:
        kernel: "A:W", the formats of the activations and of the weights, or one name for both. An INT4
            name alone, or one of INT8 in groups, means the weights only.
        skip: layers to leave alone, with all below them: names or runs of their dotted parts, with shell
            wildcards ("down_proj", "layers.0.*_proj"). Or a function of the name and the layer, which is
            asked about each layer that could be converted, and not about its parents.
        conv_kernel: "bf16", "fp16", "fp8_tensor" or "fp8_tensor:fp8_row". By default, `kernel` if it is
            one of these, the last if both its operands are FP8, and otherwise convolutions are skipped.
            Unless it is given, FP8 leaves in BF16 those of an autoencoder that would cause most error.
        include_head: also convert the output head, and any embedding that is tied to it.
        include_routers: also convert those routers of experts that are linear layers.
        fuse: in transformers' and diffusers' modules, join layers that read one input, and move norms,
            activations, residuals and routing into their calls.
    """
    _checks.model(model)
    conversion = Conversion(model, kernel, skip, conv_kernel, include_head, include_routers)
    conversion.convert_the_rest()
    conversion.report.fused = finish(model, fuse)
    return conversion.report


def dequantize_model(model: nn.Module, dtype: torch.dtype | None = None) -> nn.Module:
    """Turns each quantized layer back into the plain one, in place, with the values that it held.

    Args:
        dtype: of the new weights; by default the one that each layer reports.
    """
    _checks.model(model)
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, QuantizedLayer)}
    for name, layer in layers.items():
        if any(layer.stored(parameter)._source for parameter in layer.replaced_shapes()):
            raise ValueError(f"model: has {name} offloaded; remove accelerate's hooks first")
    _fused.unfuse(model)
    shared: dict[StoredWeight, nn.Parameter] = {}
    for layer in layers.values():
        stored = {name: layer.stored(name) for name in layer.replaced_shapes()}
        for name, parameter in layer.uninstall(dtype).items():
            setattr(layer, name, shared.setdefault(stored[name], parameter))
    forget_in_config(model)
    return model


def finish(model: nn.Module, fuse: bool) -> dict[str, str]:
    """The last step of each way to a quantized model. Returns what is fused."""
    align_linear_layers(model)
    share_embeddings(model)
    record_in_config(model)
    return _fused.fuse(model) if fuse else {}


class Conversion:
    """Chooses a model's layers and their formats, and converts them.

    Attributes:
        chosen: by layer name, the formats.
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
        formats = _formats(kernel)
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
            elif reason := _why_not(kind, layer):
                report.skipped[name] = reason
            elif own_formats is None:
                report.skipped[name] = f"convolutions have no {kernel} kernel; see conv_kernel"
            else:
                _require_device(name, kind, layer)
                self.chosen[name] = own_formats

    def groups(self, names: Collection[str]) -> list[list[str]]:
        """The layers, in the sets that must be quantized together: in nvfp4, those that read one input."""
        sets = list(joined_layers([name for name in names if FORMATS[self.chosen[name][1]].global_scale]))
        set_of = {name: group for group in sets for name in group}
        return [group for name in names if (group := set_of.get(name, [name]))[0] == name]

    def store(
        self, parameters: Mapping[tuple[str, str], torch.Tensor]
    ) -> dict[tuple[str, str], StoredWeight]:
        """The quantized forms of a group's parameters, by the names of layer and parameter."""
        scales = shared_global_scales({name: values for (name, _), values in parameters.items()})
        stored = {}
        for key, values in parameters.items():
            layer = self.modules[key[0]]
            oriented = kind_for(layer).oriented(layer, values.detach())
            stored[key] = _store(oriented, *self.chosen[key[0]], scales.get(key[0]))
            self.report.bytes_before += values.nbytes
            self.report.bytes_after += stored[key].nbytes
        return stored

    def convert_the_rest(self) -> None:
        """Converts the chosen layers that are still plain."""
        names = []
        for name in self.chosen:
            if name not in self.report.converted:
                if reason := _why_not(kind_for(self.modules[name]), self.modules[name]):
                    self.report.skipped[name] = reason
                else:
                    names.append(name)
        # Layers that share a parameter share its quantized form. The parameter is freed with its last layer.
        identities = {name: _identities(self.modules[name]) for name in names}
        done: dict[object, StoredWeight] = {}
        ties = {name: group for group in tied_layers(self.modules) for name in group}
        for group in self.groups(names):
            keys = {(name, own): key for name in group for own, key in identities[name].items()}
            new = self.store(
                {
                    (n, own): self.modules[n].get_parameter(own)
                    for (n, own), key in keys.items()
                    if key not in done
                }
            )
            done |= {keys[each]: stored for each, stored in new.items()}
            for name in group:
                layer = self.modules[name]
                kind = kind_for(layer)
                weights = {kind.CHILDREN[own]: done[key] for own, key in identities[name].items()}
                kind.install(layer, weights)
                self.report.converted[name] = next(iter(weights.values())).kernel
                for other in ties.get(name, ()):
                    self._tie(other, weights["quantized"])
                if new and (kept := [each for each in ties.get(name, ()) if each in self.report.skipped]):
                    self.report.bytes_after += self.modules[kept[0]].get_parameter("weight").nbytes

    def _tie(self, name: str, stored: StoredWeight) -> None:
        """Has a layer that shared a converted one's parameter share its weights, if it is an embedding."""
        layer = self.modules[name]
        if not isinstance(layer, nn.Embedding) or isinstance(layer, QuantizedLayer):
            return
        reason = self._roles[name].why_kept or ("named in skip" if self._is_skipped(name, layer) else "")
        if reason := reason or _why_not(QuantizedEmbedding, layer):
            self.report.skipped[name] = reason
        else:
            QuantizedEmbedding.install(layer, {"quantized": stored})
            self.report.converted[name] = stored.kernel


def _formats(kernel: str) -> Formats:
    if kernel == "fp32_as_bf16":
        return "bf16", "bf16"
    if kernel == "tf32":
        return "tf32", "fp32"
    activations, weights = parse_kernel(kernel)
    weight_only = ":" not in kernel and FORMATS[weights].weight_only
    return None if weight_only else activations, weights


def _identities(layer: nn.Module) -> dict[str, object]:
    kind = kind_for(layer)
    return {
        name: (id(layer.get_parameter(name)), kind.base_class(layer)) for name in kind.parameters_of(layer)
    }


def _store(
    weight: torch.Tensor, activations: str | None, format: str, global_scale: torch.Tensor | None = None
) -> StoredWeight:
    weight, activations = aligned(weight), activations or FLOAT_NAMES[weight.dtype]
    # With 16-bit activations, 16-bit scales are as accurate as FP32 scales, at half the bytes.
    narrow = FORMATS[format].element == "int4" and weight.dtype == torch.float32 and activations != "fp32"
    scale_dtype = torch.float16 if activations == "fp16" else torch.bfloat16
    tensor = rounded(weight, format, scale_dtype if narrow else None, global_scale)
    return StoredWeight(QuantizedWeight(tensor, activations), weight.dtype)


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


def _why_not(kind: type[QuantizedLayer], layer: nn.Module) -> str:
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
