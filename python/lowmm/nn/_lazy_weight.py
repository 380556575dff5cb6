"""What `layer.weight` gives once the layer is quantized."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

READ_ONLY = "a quantized layer's weight cannot be changed; change it before quantizing"

# Writes that would otherwise change only a copy, and reads that do not go through the dispatcher.
_SETTERS = (torch.Tensor.__setitem__, torch.Tensor.data.__set__)  # type: ignore[attr-defined]
_EXPORTS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)


class LazyWeight(torch.Tensor):
    """Stands in for `layer.weight`. Its shape, dtype and device cost nothing; any use dequantizes it anew."""

    layer: Any

    @staticmethod
    def of(layer: Any, shape: tuple[int, ...]) -> torch.Tensor:
        if torch.compiler.is_compiling():  # the compiler drops the work if only the dtype is read
            return torch.as_tensor(layer.dequantized_weight())
        stored = layer.quantized
        weight: LazyWeight = torch.Tensor._make_wrapper_subclass(
            LazyWeight, shape, dtype=stored.dtype, device=stored.packed.device
        )
        weight.layer = layer
        return weight

    def __repr__(self) -> str:  # type: ignore[override]
        return f"LazyWeight({self.layer.dequantized_weight()!r})"

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.linear and len(args) > 1 and isinstance(args[1], LazyWeight):
            layer = args[1].layer
            if isinstance(layer, nn.Linear):
                return args[1].layer.product(args[0], *args[2:], **kwargs)
        if func in _SETTERS and isinstance(args[0], LazyWeight):
            raise RuntimeError(READ_ONLY)
        if func in _EXPORTS:
            args = (args[0].layer.dequantized_weight(), *args[1:])
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.detach.default:  # as `weight.data` does
            return LazyWeight.of(args[0].layer, tuple(args[0].shape))
        given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            if argument.is_write and isinstance(given.get(argument.name), LazyWeight):
                raise RuntimeError(READ_ONLY)
        args, kwargs = tree_map_only(LazyWeight, lambda lazy: lazy.layer.dequantized_weight(), (args, kwargs))
        return func(*args, **kwargs)
