"""What all quantized layers share: how a layer becomes one in place."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import nn

from lowmm import _saved
from lowmm._alignment import align_parameters
from lowmm._formats import FLOATS
from lowmm.nn._lazy_weight import LazyWeight
from lowmm.nn._read_only import READ_ONLY
from lowmm.nn._stored import StoredWeight


class QuantizedLayer(nn.Module):
    """A mixin that goes into a layer's MRO just before the class whose `forward` it replaces.

    The layer thus keeps its identity, attributes and hooks, and a subclass keeps its own `forward`.
    """

    # Each weight's old parameter, and the child that now holds it.
    CHILDREN: ClassVar[Mapping[str, str]] = {"weight": "quantized"}
    _original_class: ClassVar[type[nn.Module]]

    @classmethod
    def base_class(cls, layer: nn.Module) -> type[nn.Module] | None:
        """The class in the layer's ancestry that this one replaces, if it has one."""
        raise NotImplementedError

    @classmethod
    def why_unsupported(cls, layer: nn.Module) -> str:
        return ""

    @classmethod
    def oriented(cls, layer: nn.Module, weight: torch.Tensor) -> torch.Tensor:
        """One of the layer's parameters, with its dimensions in the order that the kernels take."""
        return weight

    @classmethod
    def as_parameter(cls, layer: nn.Module, values: torch.Tensor) -> torch.Tensor:
        """The inverse of oriented()."""
        return cls.oriented(layer, values)

    @classmethod
    def parameters_of(cls, layer: nn.Module) -> dict[str, str]:
        """Those entries of CHILDREN that the layer has."""
        return {name: child for name, child in cls.CHILDREN.items() if name in layer._parameters}

    @classmethod
    def install(cls, layer: nn.Module, weights: Mapping[str, StoredWeight]) -> None:
        """Converts the layer in place. `weights` is keyed by the child names of CHILDREN."""
        base = cls.base_class(layer)
        assert base is not None
        ancestry: tuple[Any, ...] = (cls, base, type(layer))
        new_class = _mixed_class(*ancestry)
        attributes = cls._attributes(layer)  # whatever can fail comes before the first change
        align_parameters(layer, cls.CHILDREN)
        for name in cls.CHILDREN:
            if hasattr(layer, name):
                delattr(layer, name)
        change_class(layer, new_class)
        for name, weight in weights.items():
            layer.add_module(name, weight)
        vars(layer)["_is_hf_initialized"] = True  # keeps transformers from initializing the layer
        vars(layer).update(attributes)

    def uninstall(self, dtype: torch.dtype | None = None) -> dict[str, nn.Parameter]:
        """Becomes the plain layer again. Returns its new parameters by their names."""
        parameters = {}
        for name in self.replaced_shapes():
            self.stored(name).separate()
            parameters[name] = nn.Parameter(self.dequantized_weight(name, dtype).contiguous())
        for name in parameters:
            del self._modules[self.CHILDREN[name]]
        change_class(self, self._original_class)
        self._parameters = {**parameters, **self._parameters}
        return parameters

    @classmethod
    def _attributes(cls, layer: nn.Module) -> dict[str, Any]:
        """The attributes that the layer needs once it is converted, besides its weights."""
        return {}

    def replaced_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the parameters that this layer had before it was quantized, by their names."""
        return {name: self._shape_of(name) for name in self._weight_names()}

    def _weight_names(self) -> tuple[str, ...]:
        return ("weight",)

    def _shape_of(self, name: str) -> tuple[int, ...]:
        return tuple(self.as_parameter(self, torch.empty(self.stored(name).shape, device="meta")).shape)

    def stored(self, name: str = "weight") -> StoredWeight:
        """What holds the weights of a former parameter."""
        return self._modules[self.CHILDREN[name]]  # type: ignore[return-value]

    def dequantized_weight(self, name: str = "weight", dtype: torch.dtype | None = None) -> torch.Tensor:
        return self.as_parameter(self, self.stored(name).values(dtype))

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, shape in self.replaced_shapes().items():
            destination[prefix + name] = _saved.placeholder(shape, getattr(self, self.CHILDREN[name]).dtype)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for name, child in self.CHILDREN.items():
            if (given := state_dict.pop(prefix + name, None)) is None:
                continue
            if not _saved.is_placeholder(given.shape):
                error_msgs.append(f"{prefix}{name}: {READ_ONLY}")
                return
            if local_metadata.get("assign_to_params_buffers") and given.dtype in FLOATS:
                getattr(self, child).dtype = given.dtype
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        align_parameters(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.CHILDREN:
            super().__setattr__(name, value)
        elif not LazyWeight.belongs_to(value, self, name):
            raise RuntimeError(READ_ONLY)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        mixin = next(kind for kind in type(self).__mro__ if QuantizedLayer in kind.__bases__)
        return (
            _empty_layer,
            (mixin, vars(type(self))["_base_class"], self._original_class),
            self.__getstate__(),  # type: ignore[no-untyped-call]
        )


def change_class(module: nn.Module, new_class: type[nn.Module]) -> None:
    kept = vars(module).get("_old_forward")  # accelerate's hook keeps the former class's method
    if getattr(kept, "__func__", None) is type(module).forward:
        vars(module)["_old_forward"] = new_class.forward.__get__(module)
    object.__setattr__(module, "__class__", new_class)


@functools.cache
def _mixed_class(mixin: type, base: type, original: type) -> type[nn.Module]:
    parents = (mixin, base) if original is base else (original, _mixed_class(mixin, base, base))
    members = {"_original_class": original, "_base_class": base, "__module__": "lowmm.nn"}
    return type(f"Quantized{original.__name__}", parents, members)


def _empty_layer(mixin: type, base: type, original: type) -> nn.Module:
    return object.__new__(_mixed_class(mixin, base, original))


def autocast_input(x: torch.Tensor) -> torch.Tensor:
    device = "cuda" if x.is_cuda else "cpu"
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x
