"""Which layer of a transformers model each of a checkpoint's quantized weights belongs to."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from lowmm import _saved
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._checkpoint import Checkpoint
from lowmm.checkpoints._experts import join_experts
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._layer import ModuleInfo
from lowmm.checkpoints._rearranged import Rearranged
from lowmm.nn import QuantizedExperts, ScaledActivation
from lowmm.nn._experts import activation_of
from lowmm.nn._joined import equal
from lowmm.nn._kinds import expected_shapes, kind_for, kind_of

_JOINS = {"MergeModulelist", "Concatenate"}
# For experts that transformers has no rule for: each projection's child, and its place in the child's rows.
_PROJECTIONS = {
    **dict.fromkeys(("gate_proj", "w1"), ("quantized_gate_up", 0)),
    **dict.fromkeys(("up_proj", "w3"), ("quantized_gate_up", 1)),
    **dict.fromkeys(("down_proj", "w2"), ("quantized_down", 0)),
}


class Placement:
    """Maps a checkpoint's weights to a model that is still on the meta device, with all its parameters.

    Attributes:
        whole: by layer and child, the name in the checkpoint.
        pieces: the same for experts that are kept one by one, and then by expert and projection.
        rearranged: the linear layers whose rows transformers joins, splits or permutes on loading.
        loose: names of quantized weights whose modules lowmm does not convert, such as routers.
    """

    def __init__(self, checkpoint: Checkpoint, model: Any, whole: bool = True) -> None:
        """Unless `whole`, the model may lack some of the checkpoint's layers, as one without a head does."""
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightConverter, WeightRenaming

        self.checkpoint = checkpoint
        self.modules: dict[str, nn.Module] = dict(model.named_modules())
        self.whole: dict[str, dict[str, str]] = defaultdict(dict)
        self.pieces: dict[str, dict[str, dict[tuple[int, int], str]]] = defaultdict(lambda: defaultdict(dict))
        self.rearranged: dict[str, Rearranged] = {}
        self.loose: list[str] = []
        self._module_of: dict[str, ModuleInfo] = {}

        conversions = get_model_conversion_mapping(model)
        self._renamings = [entry for entry in conversions if isinstance(entry, WeightRenaming)]
        self._converters = [entry for entry in conversions if isinstance(entry, WeightConverter)]
        self._prefix, self._config = model.base_model_prefix, model.config
        self.plain_shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
        self._keys = dict.fromkeys(self.plain_shapes, True)
        self.shapes = {
            name: shapes
            for name, layer in self.modules.items()
            if (kind_of(layer) or checkpoint.method == "lowmm") and (shapes := expected_shapes(layer))
        }
        for name, shapes in self.shapes.items():
            self._keys.update({f"{name}.{child}.{_saved.HEADER}": True for child in shapes})
        self._spare = list(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ())
        self._depth = getattr(model.config.get_text_config(), "num_hidden_layers", 0)
        self._predictors = checkpoint.config.get("num_nextn_predict_layers") or 0
        for name in checkpoint:
            if not self._place(name) and whole:
                raise CheckpointError(
                    f"{name}: is in the checkpoint, but the model of its config has no such layer"
                )
        self._place_tied(model)
        for name in self.layers():
            placed = {
                *self.whole[name],
                *self.pieces[name],
                *(["quantized"] if name in self.rearranged else []),
            }
            for child in self.shapes[name].keys() - placed:
                raise CheckpointError(f"{name}: has only some of its weights quantized; {child} is missing")

    def prepare(self, model: Any) -> None:
        """Unties a quantized head, and gives AWQ's scales of an activation function their place."""
        layers = self.layers()
        for name in layers:
            source = model.all_tied_weights_keys.pop(f"{name}.weight", None)
            if source and source.removesuffix(".weight") not in layers:
                model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
        if self.checkpoint.method not in ("awq", "lowmm"):
            return
        functions = {f"{name}.scales": True for name, own in self.modules.items() if _is_stateless(own)}
        for key in [key for key in self.checkpoint._tensors if key.endswith(".scales")]:
            if (place := self._rename(key, functions)[0]) in functions:
                name, width = place.removesuffix(".scales"), self.checkpoint._tensors[key].shape
                model.set_submodule(name, ScaledActivation(self.modules[name], width))

    def _place_tied(self, model: Any) -> None:
        """A quantized embedding is in the checkpoint once, for all the layers that are tied to it."""
        groups = defaultdict(list)
        for target, source in model.all_tied_weights_keys.items():
            groups[source].append(target)
        for source, targets in groups.items():
            names = [
                name for key in (source, *targets) if (name := key.removesuffix(".weight")) in self.shapes
            ]
            embeddings = [name for name in names if isinstance(self.modules[name], nn.Embedding)]
            if found := next((self.whole[name] for name in embeddings if self.whole.get(name)), None):
                plain = {self._rename(key, self._keys)[0] for key in self.checkpoint._tensors}
                for name in names:
                    if not self.whole.get(name) and f"{name}.weight" not in plain:
                        self.whole[name] = found

    def layers(self) -> list[str]:
        return [
            name
            for name in self.modules
            if self.whole.get(name) or self.pieces.get(name) or name in self.rearranged
        ]

    def has_place(self, key: str) -> bool:
        return self._rename(key, self._keys)[0] in self._keys

    def is_spare(self, key: str) -> bool:
        """Whether the model is known not to use the tensor, as with DeepSeek's multi-token prediction."""
        layer = re.search(r"\blayers\.(\d+)\.", key)
        ahead = layer is not None and self._depth <= int(layer[1]) < self._depth + self._predictors
        return ahead or any(re.search(pattern, key) for pattern in self._spare)

    def _rename(self, key: str, known: Mapping[str, bool]) -> tuple[str, str | None]:
        """The key in the model, and the pattern of the converter that leads there, if one does."""
        from transformers.core_model_loading import rename_source_key

        if key in known:
            return key, None
        renamed, pattern = rename_source_key(key, self._renamings, self._converters, self._prefix, known)
        return renamed, pattern

    def _place(self, name: str) -> bool:
        ending = {"lowmm": "." + _saved.HEADER, "mxfp4": ""}.get(self.checkpoint.method, ".weight")
        key, pattern = self._rename(name + ending, self._keys)
        if key not in self._keys:
            return self._place_expert(name) or self.is_spare(name + ending)
        layer, _, part = key.removesuffix("." + _saved.HEADER).rpartition(".")
        self._module_of[name] = _module_info(
            self._before_converters(name, layer) if pattern else layer, self.modules[layer]
        )
        if layer not in self.shapes:
            self.loose.append(name)
            return True
        kind = kind_for(self.modules[layer])
        if pattern is None:
            self.whole[layer][kind.CHILDREN.get(part, part)] = name
            return True
        converter = self._converter_of(name + ending, pattern)
        if kind is not QuantizedExperts:
            targets = Rearranged.targets(key, converter)
            rows = self.rearranged.get(layer) or Rearranged(key, converter, self._config)
            rows.sources.append((name, pattern))
            self.rearranged |= {target.removesuffix(".weight"): rows for target in targets}
            if all(target.removesuffix(".weight") in self.shapes for target in targets):
                return True
        elif expert := re.search(r"\.(\d+)\.[^.]+$", name):
            if {type(step).__name__ for step in converter.operations} <= _JOINS:
                slot = int(expert[1]), converter.source_patterns.index(pattern)
                self.pieces[layer][kind.CHILDREN[part]][slot] = name
                return True
        raise CheckpointError(f"{name}: is rearranged by transformers in a way that lowmm does not follow")

    def _renamed(self, key: str) -> str:
        for renaming in self._renamings:
            key = renaming.rename_source_key(key)[0]
        return key

    def _before_converters(self, name: str, layer: str) -> str:
        """The name that the layer had in its producer's model, which had not joined it with others."""
        own = self._renamed(name + ".weight").removesuffix(".weight")
        prefix = self._prefix + "."
        return prefix + own if layer.startswith(prefix) and not own.startswith(prefix) else own

    def _converter_of(self, key: str, pattern: str) -> Any:
        renamed = self._renamed(key)
        return next(entry for entry in self._converters if entry.rename_source_key(renamed)[1] == pattern)

    def _place_expert(self, name: str) -> bool:
        found = re.fullmatch(r"(.*)\.(\d+)\.([^.]+)", name)
        if not found or found[3] not in _PROJECTIONS:
            return False
        key = self._rename(f"{found[1]}.down_proj", self._keys)[0]
        layer = key.rpartition(".")[0]
        experts = self.modules.get(layer)
        if layer not in self.shapes or experts is None or kind_of(experts) is not QuantizedExperts:
            return False
        if not getattr(experts, "is_concatenated", True):
            raise CheckpointError(
                f"{name}: is one expert's matrix, but the model interleaves its gate and up"
            )
        child, place = _PROJECTIONS[found[3]]
        place = place if getattr(experts, "has_gate", True) else 0
        if self.pieces[layer][child].setdefault((int(found[2]), place), name) != name:
            return False
        self._module_of[name] = _module_info(f"{layer}.{found[2]}.{found[3]}", experts)
        return True

    def _sources(self, name: str) -> list[str]:
        pieces = [source for found in self.pieces[name].values() for source in found.values()]
        joined = self.rearranged[name].sources if name in self.rearranged else []
        return [*self.whole[name].values(), *pieces, *(source for source, _ in joined)]

    def bytes_of(self, name: str) -> int:
        """About what the layer's weights will take."""
        return sum(self.checkpoint._bytes_of(source) for source in self._sources(name))

    def loose_values(self, name: str) -> torch.Tensor:
        return self.checkpoint._read(name, self._module_of[name], torch.device("cpu")).dequantize()

    def read(self, name: str, device: torch.device) -> Mapping[str, QuantizedWeight]:
        """The layer's weights, by the names of their children."""

        def read(source: str) -> QuantizedWeight:
            return self.checkpoint._read(source, self._module_of[source], device)

        weights = {child: read(source) for child, source in self.whole[name].items()}
        if self.pieces[name]:
            weights = self._read_experts(name, read)
        if name in self.rearranged:
            weights = {"quantized": self.rearranged[name].weight_of(name, read)}
        for child, weight in weights.items():
            if weight.tensor.shape != self.shapes[name][child]:
                raise CheckpointError(
                    f"{self.whole[name].get(child, name)}: has the shape {list(weight.tensor.shape)}, but "
                    f"the config gives {list(self.shapes[name][child])}"
                )
        return weights

    def _read_experts(self, name: str, read: Callable[[str], QuantizedWeight]) -> dict[str, QuantizedWeight]:
        layer = self.modules[name]
        lists = []
        for child, count in (
            ("quantized_gate_up", 2 if getattr(layer, "has_gate", True) else 1),
            ("quantized_down", 1),
        ):
            found = self.pieces[name][child]
            experts = self.shapes[name][child][0]
            for slot in sorted(
                {(expert, i) for expert in range(experts) for i in range(count)} ^ found.keys()
            ):
                if slot in found:
                    raise CheckpointError(
                        f"{found[slot]}: is in the checkpoint, but the config has {experts} experts"
                    )
                alike = next((other for (_, i), other in found.items() if i == slot[1]), None)
                missing = re.sub(r"\d+(?=\.[^.]+$)", str(slot[0]), alike) if alike else f"{name}.{slot[0]}"
                raise CheckpointError(f"{missing}: is missing, or is not quantized as the other experts are")
            lists.append([[found[expert, i] for i in range(count)] for expert in range(experts)])
        activation = activation_of(layer)
        is_product = activation is not None and activation.act.endswith("_mul")
        linear_in_up = is_product and not layer.has_bias
        global_scales, orders = {}, []

        def noting(source: str) -> QuantizedWeight:
            weight = read(source)
            global_scales[source] = weight.tensor.global_scale
            orders.append(weight.order)
            return weight

        first, down = join_experts(noting, lists[0], lists[1], linear_in_up)
        moves_a_factor = any(not equal(global_scales[own[0]], global_scales[own[-1]]) for own in lists[0])
        vars(layer)["is_rearranged"] = moves_a_factor or any(order is not None for order in orders)
        return {"quantized_gate_up": first, "quantized_down": down}


def _is_stateless(module: nn.Module) -> bool:
    return not (module._parameters or module._buffers or module._modules)


def _module_info(name: str, module: nn.Module) -> ModuleInfo:
    """All but embeddings count as Linear, which experts and routers are while a producer quantizes them."""
    classes = tuple(kind.__name__ for kind in type(module).__mro__)
    return ModuleInfo(name, classes if isinstance(module, nn.Embedding) else (*classes, "Linear"))
