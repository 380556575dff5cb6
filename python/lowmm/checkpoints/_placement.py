"""Which layer of a transformers model each of a checkpoint's quantized weights belongs to."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from lowmm import _saved
from lowmm._huggingface import fp32_rule
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._checkpoint import Checkpoint
from lowmm.checkpoints._experts import join_experts
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._layer import ModuleInfo
from lowmm.nn import QuantizedExperts
from lowmm.nn._experts import fused_gate
from lowmm.nn._kinds import expected_shapes, kind_for, kind_of

_JOINS = {"MergeModulelist", "Concatenate"}


class Placement:
    """Maps a checkpoint's weights to a model that is still on the meta device, with all its parameters.

    Attributes:
        whole: by layer and child, the name in the checkpoint.
        pieces: the same for experts that are kept one by one, and then by expert and projection.
        loose: names of quantized weights whose modules lowmm does not convert, such as routers.
        dtypes: by layer and child, the dtype in which transformers would have loaded the weight.
    """

    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightConverter, WeightRenaming

        self.checkpoint = checkpoint
        self.modules: dict[str, nn.Module] = dict(model.named_modules())
        self.whole: dict[str, dict[str, str]] = defaultdict(dict)
        self.pieces: dict[str, dict[str, dict[tuple[int, int], str]]] = defaultdict(lambda: defaultdict(dict))
        self.loose: list[str] = []
        self._module_of: dict[str, ModuleInfo] = {}

        conversions = get_model_conversion_mapping(model)
        self._renamings = [entry for entry in conversions if isinstance(entry, WeightRenaming)]
        self._converters = [entry for entry in conversions if isinstance(entry, WeightConverter)]
        self._prefix = model.base_model_prefix
        self.plain_shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
        self._keys = dict.fromkeys(self.plain_shapes, True)
        self.shapes = {
            name: shapes for name, layer in self.modules.items() if (shapes := expected_shapes(layer))
        }
        for name, shapes in self.shapes.items():
            self._keys.update({f"{name}.{child}.{_saved.HEADER}": True for child in shapes})
        self._spare = list(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ())
        self._depth = getattr(model.config.get_text_config(), "num_hidden_layers", 0)
        self._predictors = checkpoint.config.get("num_nextn_predict_layers") or 0
        for name in checkpoint:
            self._place(name)
        for name in self.layers():
            for child in self.shapes[name].keys() - self.whole[name].keys() - self.pieces[name].keys():
                raise CheckpointError(f"{name}: has only some of its weights quantized; {child} is missing")
        keeps_fp32 = fp32_rule(model)
        self.dtypes: dict[str, dict[str, torch.dtype]] = defaultdict(dict)
        for name in self.layers():
            layer = self.modules[name]
            for parameter, child in kind_for(layer).parameters_of(layer).items():
                dtype = layer.get_parameter(parameter).dtype
                self.dtypes[name][child] = (
                    torch.float32 if keeps_fp32(f"{name}.{parameter}", dtype) else dtype
                )

    def layers(self) -> list[str]:
        return [name for name in self.modules if self.whole.get(name) or self.pieces.get(name)]

    def has_place(self, key: str) -> bool:
        return self._rename(key)[0] in self._keys

    def is_spare(self, key: str) -> bool:
        """Whether the model is known not to use the tensor, as with DeepSeek's multi-token prediction."""
        layer = re.search(r"\blayers\.(\d+)\.", key)
        ahead = layer is not None and self._depth <= int(layer[1]) < self._depth + self._predictors
        return ahead or any(re.search(pattern, key) for pattern in self._spare)

    def _rename(self, key: str) -> tuple[str, str | None]:
        from transformers.core_model_loading import rename_source_key

        if key in self._keys:
            return key, None
        renamed, pattern = rename_source_key(key, self._renamings, self._converters, self._prefix, self._keys)
        return renamed, pattern

    def _place(self, name: str) -> None:
        ending = {"lowmm": "." + _saved.HEADER, "mxfp4": ""}.get(self.checkpoint.method, ".weight")
        key, pattern = self._rename(name + ending)
        if key not in self._keys:
            if not self.is_spare(name + ending):
                raise CheckpointError(
                    f"{name}: is in the checkpoint, but the model of its config has no such layer"
                )
            return
        layer, _, part = key.removesuffix("." + _saved.HEADER).rpartition(".")
        kind = kind_of(self.modules[layer])
        self._module_of[name] = _module_info(name if pattern else layer, self.modules[layer])
        if layer not in self.shapes or kind is None:
            self.loose.append(name)
        elif pattern is None:
            self.whole[layer][kind.CHILDREN.get(part, part)] = name
        else:
            converter = next(entry for entry in self._converters if pattern in entry.source_patterns)
            expert = re.search(r"\.(\d+)\.[^.]+$", name)
            steps = {type(step).__name__ for step in converter.operations}
            if kind is not QuantizedExperts or expert is None or not steps <= _JOINS:
                raise CheckpointError(
                    f"{name}: is rearranged by transformers in a way that lowmm does not follow"
                )
            self.pieces[layer][kind.CHILDREN[part]][
                int(expert[1]), converter.source_patterns.index(pattern)
            ] = name

    def _weight(self, name: str) -> QuantizedWeight:
        return self.checkpoint._read(name, self._module_of[name])

    def loose_values(self, name: str) -> torch.Tensor:
        return self._weight(name).dequantize().cpu()

    def read(self, name: str) -> Mapping[str, QuantizedWeight]:
        """The layer's weights, by the names of their children."""
        weights = {child: self._weight(source) for child, source in self.whole[name].items()}
        if self.pieces[name]:
            weights = self._read_experts(name)
        for child, weight in weights.items():
            if weight.tensor.shape != self.shapes[name][child]:
                raise CheckpointError(
                    f"{self.whole[name].get(child, name)}: has the shape {list(weight.tensor.shape)}, but "
                    f"the config gives {list(self.shapes[name][child])}"
                )
        return weights

    def _read_experts(self, name: str) -> dict[str, QuantizedWeight]:
        layer = self.modules[name]
        lists = []
        for child, count in (("quantized_gate_up", 2 if layer.has_gate else 1), ("quantized_down", 1)):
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
        linear_in_up = fused_gate(layer) == "plain" and not layer.has_bias
        first, down = join_experts(self._weight, lists[0], lists[1], linear_in_up)
        return {"quantized_gate_up": first, "quantized_down": down}


def _module_info(name: str, module: nn.Module) -> ModuleInfo:
    """All but embeddings count as Linear, which experts and routers are while a producer quantizes them."""
    classes = tuple(kind.__name__ for kind in type(module).__mro__)
    return ModuleInfo(name, classes if isinstance(module, nn.Embedding) else (*classes, "Linear"))
