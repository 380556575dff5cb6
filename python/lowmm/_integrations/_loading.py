"""Quantized layers in a library's from_pretrained.

A layer's weights leave the model while it is on the meta device, so that the library never makes them.
A marker stays, which the library puts on the layer's device. When it is done, the layer is filled there.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn

from lowmm import _saved
from lowmm._formats import DTYPES, FORMATS
from lowmm._huggingface import fp32_rule
from lowmm._integrations._sharding import is_sharded, keep_sharded, local_shard
from lowmm._model import Conversion, finish
from lowmm._native import why_unavailable
from lowmm._report import Report
from lowmm._tensor import empty_parts
from lowmm._weight import QuantizedWeight
from lowmm.nn import QuantizedExperts, StoredWeight
from lowmm.nn._kinds import kind_for
from lowmm.nn._offloading import offloading_hook, source_of

MARKER = "lowmm_marker"
CPU = torch.device("cpu")


class Loading:
    """The steps that quantizing and reading quantized files share."""

    def __init__(self, model: nn.Module, names: Iterable[str]) -> None:
        self.model = model
        self.layers: dict[str, Any] = {name: model.get_submodule(name) for name in names}
        self.report = Report()
        self.device_map: Mapping[str, Any] = {}
        self._vacated: dict[str, dict[str, torch.Tensor]] = {}  # by layer and child, the meta parameter
        for layer in self.layers.values():
            # Tensor parallelism keeps the `forward` that it finds, and the layer's class will change.
            layer.forward = functools.partial(_forward_of_class, layer)

    def bytes_of(self, name: str, parameter: torch.Tensor) -> float:
        """What one of a layer's parameters will take, for a device map."""
        raise NotImplementedError

    def _weights(self, name: str, device: torch.device) -> dict[str, StoredWeight]:
        raise NotImplementedError

    def _from_disk(self, name: str, child: str) -> Callable[[], QuantizedWeight]:
        raise NotImplementedError

    def _is_on_disk(self, name: str) -> bool:
        holders = [key for key in self.device_map if f"{name}.".startswith(f"{key}." if key else "")]
        return bool(holders) and self.device_map[max(holders, key=len)] == "disk"

    def _vacate(self, name: str, device: torch.device) -> None:
        layer = self.layers[name]
        self._vacated[name] = {}
        for parameter, child in kind_for(layer).parameters_of(layer).items():
            # It stays as a plain attribute, because transformers' _init_weights() reads it.
            self._vacated[name][child] = vars(layer)[parameter] = layer._parameters.pop(parameter)
        layer.register_buffer(MARKER, torch.empty(0, dtype=torch.uint8, device=device), persistent=False)

    def fill(self, progress: Callable[..., Iterable[str]], fuse: bool) -> None:
        for layer in self.layers.values():
            if getattr(vars(layer).get("forward"), "func", None) is _forward_of_class:
                del layer.forward
        for name in progress(list(self._vacated), desc="Packing quantized layers"):
            self._fill(name)
        self._convert_the_rest()
        self.report.fused = finish(self.model, fuse)

    def is_sharded(self) -> bool:
        return any(is_sharded(meta) for layer in self._vacated.values() for meta in layer.values())

    def _convert_the_rest(self) -> None:
        pass

    def _fill(self, name: str) -> None:
        layer = self.layers[name]
        device = layer._buffers.pop(MARKER).device
        if reason := why_unavailable(device):
            raise ValueError(f"device_map: puts {name} on {device}, but {reason}")
        hook = offloading_hook(vars(layer).get("_hf_hook"))
        weights = self._weights(name, CPU if hook else device)
        if hook:
            hook.original_devices.pop(MARKER, None)
            for child, stored in weights.items():
                source = self._from_disk(name, child) if self._is_on_disk(name) else _holder(stored.plain())
                stored.offload(source, device)
        kind = kind_for(layer)
        kind.install(layer, weights)
        self.report.converted[name] = next(iter(weights.values())).kernel
        if shards := [meta for meta in self._vacated[name].values() if is_sharded(meta)]:
            keep_sharded(layer, shards[0], kind is QuantizedExperts, device)


class Quantizing(Loading):
    """Quantizes each weight as the library reads it."""

    def __init__(self, model: nn.Module, conversion: Conversion) -> None:
        tied = getattr(model, "all_tied_weights_keys", {})
        shared = {key.rpartition(".")[0] for key in (*tied, *tied.values())}
        # Tied weights are loaded as they are, and quantized last.
        super().__init__(model, [name for name in conversion.chosen if name not in shared])
        self.conversion, self.report = conversion, conversion.report
        self._groups = {name: group for group in conversion.groups(self.layers) for name in group}
        self._waiting: dict[tuple[str, str], torch.Tensor] = {}
        self._stored: dict[str, dict[str, StoredWeight]] = {}

    def wants(self, key: str) -> bool:
        name, _, parameter = key.rpartition(".")
        return name in self.layers and parameter in kind_for(self.layers[name]).parameters_of(
            self.layers[name]
        )

    def bytes_of(self, name: str, parameter: torch.Tensor) -> float:
        layer, spec = self.layers[name], FORMATS[self.conversion.chosen[name][1]]
        like = torch.empty(parameter.shape, device="meta")
        scale_dtype = parameter.dtype if spec.weight_only else DTYPES.get(spec.scale)
        parts = empty_parts(spec, kind_for(layer).oriented(layer, like).shape, like, scale_dtype, scale_dtype)
        return sum(part.nbytes for part in parts)

    def take(self, key: str, values: torch.Tensor) -> dict[str, torch.Tensor]:
        """Returns the tensors that the library must offload to disk."""
        name, _, parameter = key.rpartition(".")
        meta = self.layers[name].get_parameter(parameter)
        shape = (meta.to_local() if is_sharded(meta) else meta).shape
        if values.shape != shape:
            raise ValueError(f"{key}: has the shape {list(values.shape)}, but the config gives {list(shape)}")
        self._waiting[name, parameter] = values
        group = self._groups[name]
        keys = [(own, p) for own in group for p in kind_for(self.layers[own]).parameters_of(self.layers[own])]
        if not all(each in self._waiting for each in keys):
            return {}
        for_disk: dict[str, torch.Tensor] = {}
        for (own, parameter), stored in self.conversion.store(
            {k: self._waiting.pop(k) for k in keys}
        ).items():
            child = kind_for(self.layers[own]).CHILDREN[parameter]
            self._stored.setdefault(own, {})[child] = stored
            if self._is_on_disk(own):
                for_disk |= {
                    f"{own}.{child}.{n}": part for n, part in _saved.serialize(stored.plain()).items()
                }
                stored.offload(_not_yet_on_disk, CPU)
        for own in group:
            self._vacate(own, values.device)
        return for_disk

    def _weights(self, name: str, device: torch.device) -> dict[str, StoredWeight]:
        return {child: stored.to(device) for child, stored in self._stored.pop(name).items()}

    def _from_disk(self, name: str, child: str) -> Callable[[], QuantizedWeight]:
        return source_of(offloading_hook(self.layers[name]._hf_hook).weights_map, child + ".")

    def _convert_the_rest(self) -> None:
        for name, parameter in self._waiting:
            raise ValueError(
                f"{name}.{parameter}: is in the checkpoint, but a weight that belongs with it is not"
            )
        self.conversion.convert_the_rest()


class Reading(Loading):
    """Reads weights that are quantized already."""

    def __init__(
        self,
        model: nn.Module,
        names: Iterable[str],
        read: Callable[[str, torch.device], Mapping[str, QuantizedWeight]],
        size: Callable[[str], int] | None = None,
    ) -> None:
        """For a layer's name, `read` gives its weights by their children, and `size` their bytes."""
        super().__init__(model, names)
        self._size, self._read = size, read
        self._keeps_fp32 = fp32_rule(model)
        # The library shards the parameters and makes its device map, and then lists those that it must load.
        self._hook = model.register_state_dict_pre_hook(self._vacate_all)

    def _vacate_all(self, *_: object) -> None:
        self._hook.remove()
        for name in self.layers:
            self._vacate(name, CPU)

    def bytes_of(self, name: str, parameter: torch.Tensor) -> float:
        layer = self.layers[name]
        values = sum(
            math.prod(layer.get_parameter(own).shape) for own in kind_for(layer).parameters_of(layer)
        )
        return self._size(name) * parameter.numel() / values if self._size else parameter.nbytes

    def _weights(self, name: str, device: torch.device) -> dict[str, StoredWeight]:
        layer, stored = self.layers[name], {}
        kind = kind_for(layer)
        for child, weight in self._read(name, device).items():
            meta = self._vacated[name][child]
            parameter = next(own for own in kind.CHILDREN if vars(layer).get(own) is meta)
            dtype = torch.float32 if self._keeps_fp32(f"{name}.{parameter}", meta.dtype) else meta.dtype
            if is_sharded(meta):
                weight = local_shard(name, weight, meta, functools.partial(kind.oriented, layer))
            stored[child] = StoredWeight(weight, dtype)
            self.report.bytes_before += math.prod(weight.tensor.shape) * dtype.itemsize
            self.report.bytes_after += stored[child].nbytes
        return stored

    def _from_disk(self, name: str, child: str) -> Callable[[], QuantizedWeight]:
        read = self._read
        return lambda: read(name, CPU)[child]


def _forward_of_class(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)


def _holder(weight: QuantizedWeight) -> Callable[[], QuantizedWeight]:
    return lambda: weight


def _not_yet_on_disk() -> QuantizedWeight:
    raise RuntimeError("a layer that is offloaded to disk was called before its model was loaded")
