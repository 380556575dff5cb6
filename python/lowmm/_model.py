"""quantize_model: converts a model's layers in place, one at a time."""

from collections.abc import Collection, Mapping

import torch
from torch import nn

from lowmm import _checks, _fused
from lowmm._alignment import align_linear_layers, aligned
from lowmm._formats import FLOAT_NAMES, FORMATS
from lowmm._global_scales import joined_layers, shared_global_scales
from lowmm._huggingface import forget_in_config, record_in_config
from lowmm._report import Report
from lowmm._selection import Selection, Skip, why_not_convertible
from lowmm._tied import share_embeddings, tied_layers
from lowmm._weight import QuantizedWeight
from lowmm.nn import QuantizedEmbedding, QuantizedLayer, StoredWeight
from lowmm.nn._kinds import kind_for
from lowmm.nn._rounding import rounded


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


class Conversion(Selection):
    """Converts the layers that it has chosen."""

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
                if reason := why_not_convertible(kind_for(self.modules[name]), self.modules[name]):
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
        if reason := reason or why_not_convertible(QuantizedEmbedding, layer):
            self.report.skipped[name] = reason
        else:
            QuantizedEmbedding.install(layer, {"quantized": stored})
            self.report.converted[name] = stored.kernel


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
