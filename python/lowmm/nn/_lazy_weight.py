"""What `layer.weight` gives once the layer is quantized."""

import numbers
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import nn

from lowmm._rescale import rescale_
from lowmm.nn._read_only import READ_ONLY, ReadOnlyCopy, ReadOnlyTensor

_aten = torch.ops.aten
_MULTIPLICATIONS = (_aten.mul_.Tensor, _aten.mul_.Scalar)
_DIVISIONS = (_aten.div_.Tensor, _aten.div_.Scalar)


class LazyWeight(ReadOnlyTensor):
    """Stands in for `layer.weight`. Its shape, dtype and device cost nothing; any use dequantizes it anew.

    The one write that it takes is to be multiplied or divided by a number, as RWKV does at its first call.
    """

    layer: Any

    @staticmethod
    def of(layer: Any, shape: tuple[int, ...]) -> torch.Tensor:
        stored = layer.quantized
        weight: Any
        if torch.compiler.is_compiling():  # the compiler drops the work if no value is read
            weight = ReadOnlyCopy(layer.dequantized_weight())
        else:
            weight = torch.Tensor._make_wrapper_subclass(
                LazyWeight, shape, dtype=stored.dtype, device=stored.packed.device
            )
            weight.layer = layer
        if isinstance(layer, nn.Linear):  # a Conv1D's weight is the transpose of what is stored
            weight._stored_weight = stored  # for lowmm.linear()
        return cast(torch.Tensor, weight)

    @staticmethod
    def belongs_to(value: object, layer: nn.Module) -> bool:
        """Whether `value` is the layer's own weight, which `weight *= 2` assigns back to it."""
        return isinstance(value, LazyWeight) and value.layer is layer

    def _read(self) -> torch.Tensor:
        values: torch.Tensor = self.layer.dequantized_weight()
        return values

    def _assign(self, value: object) -> None:
        if not self.belongs_to(value, self.layer):
            raise RuntimeError(READ_ONLY)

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
                    return LazyWeight.of(weight.layer, tuple(weight.shape))
            if (func in _MULTIPLICATIONS or func in _DIVISIONS) and (number := _positive_number(args[1])):
                rescale_(weight.layer.quantized.operand(), 1 / number if func in _DIVISIONS else number)
                return weight
        return super().__torch_dispatch__(func, types, args, kwargs)


def _positive_number(value: object) -> float | None:
    if isinstance(value, torch.Tensor) and value.dim() == 0:
        value = value.item()
    return float(value) if isinstance(value, numbers.Real) and float(value) > 0 else None
