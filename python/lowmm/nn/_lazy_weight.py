"""What `layer.weight` gives once the layer is quantized."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import torch
from torch import nn

from lowmm._formats import FLOATS
from lowmm._rescale import rescaled
from lowmm.nn._read_only import READ_ONLY, ReadOnlyCopy, ReadOnlyTensor

_aten = torch.ops.aten
_MULTIPLICATIONS = (_aten.mul_.Tensor, _aten.mul_.Scalar)
_DIVISIONS = (_aten.div_.Tensor, _aten.div_.Scalar)
_UPDATES = (_aten.add_.Tensor, _aten.sub_.Tensor, _aten.copy_.default)


class LazyWeight(ReadOnlyTensor):
    """Stands in for `layer.weight`. Its shape, dtype and device cost nothing; any use dequantizes it anew.

    It takes two kinds of write. A positive factor changes the scales, as RWKV needs at its first call.
    Adding, subtracting or assigning a whole tensor quantizes again, as peft needs to merge an adapter.
    """

    layer: Any
    parameter: str

    @staticmethod
    def of(layer: Any, shape: tuple[int, ...], name: str = "weight") -> torch.Tensor:
        stored = layer.stored(name)
        weight: Any
        if torch.compiler.is_compiling():  # the compiler drops the work if no value is read
            weight = ReadOnlyCopy(layer.dequantized_weight(name))
        else:
            weight = torch.Tensor._make_wrapper_subclass(
                LazyWeight, shape, dtype=stored.dtype, device=stored.device
            )
            weight.layer, weight.parameter = layer, name
        if isinstance(layer, nn.Linear):  # a Conv1D's weight is the transpose of what is stored
            weight._stored_weight = stored  # for lowmm.linear()
        return cast(torch.Tensor, weight)

    @staticmethod
    def belongs_to(value: object, layer: nn.Module, name: str) -> bool:
        """Whether `value` is the layer's own weight, which `weight *= 2` assigns back to it."""
        return isinstance(value, LazyWeight) and value.layer is layer and value.parameter == name

    def _read(self) -> torch.Tensor:
        values: torch.Tensor = self.layer.dequantized_weight(self.parameter)
        return values

    def _assign(self, value: object) -> None:
        if self.belongs_to(value, self.layer, self.parameter):
            return
        if not self._is_like(value):
            raise RuntimeError(READ_ONLY)
        assert isinstance(value, torch.Tensor)
        values = value._read() if isinstance(value, ReadOnlyTensor) else value
        if not values.is_meta and not values.isfinite().all():
            raise RuntimeError("a quantized layer's weight cannot be changed to values that are not finite")
        self.layer.stored(self.parameter).requantize(self.layer.oriented(self.layer, values))

    def _is_like(self, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.dtype in FLOATS and value.shape == self.shape

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.linear and len(args) > 1 and isinstance(args[1], LazyWeight):
            layer = args[1].layer
            if isinstance(layer, nn.Linear):
                return args[1].layer.gemm(args[0], *args[2:], **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        weight = args[0] if args else None
        if isinstance(weight, LazyWeight):
            if func is _aten.detach.default:  # as `weight.data` does
                with torch.inference_mode(weight.is_inference()):
                    return LazyWeight.of(weight.layer, tuple(weight.shape), weight.parameter)
            if (func in _MULTIPLICATIONS or func in _DIVISIONS) and (number := _positive_number(args[1])):
                stored = weight.layer.stored(weight.parameter)
                plain, factor = stored.plain(), 1 / number if func in _DIVISIONS else number
                stored.overwrite(replace(plain, tensor=rescaled(plain.tensor, factor)))
                return weight
            if func in _UPDATES and weight._is_like(args[1]):
                values = weight.layer.dequantized_weight(weight.parameter, torch.float32)
                other = args[1]._read() if isinstance(args[1], ReadOnlyTensor) else args[1]
                weight._assign(func(values, other, *args[2:], **(kwargs or {})))
                return weight
        return super().__torch_dispatch__(func, types, args, kwargs)


def _positive_number(value: object) -> float | None:
    if isinstance(value, torch.Tensor) and value.dim() == 0:
        value = value.item()
    return float(value) if isinstance(value, numbers.Real) and float(value) > 0 else None
