"""Tensors that show a quantized weight's values, and refuse writes, which would change only a copy."""

from typing import Any, NoReturn

import torch
from torch._export.wrappers import mark_subclass_constructor_exportable_experimental
from torch.utils._pytree import tree_leaves, tree_map_only

READ_ONLY = "a quantized layer's weight cannot be changed in this way; change it before quantizing"


class ReadOnlyTensor(torch.Tensor):
    """An operator reads it as a plain tensor. A write to it raises, and so does one to any view of it."""

    # torch.utils.swap_tensors() goes round the dispatcher, but refuses tensors whose slots differ.
    __slots__ = ("_not_swappable",)

    def _read(self) -> torch.Tensor:
        raise NotImplementedError

    def _assign(self, value: object) -> None:
        """What `self.data = value` does."""
        raise RuntimeError(READ_ONLY)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(value, ReadOnlyTensor) for value in _written(func, args, kwargs)):
            raise RuntimeError(READ_ONLY)
        # Inference mode hands over composite operators, such as reshape, which may or may not give a view.
        if func._can_decompose() and torch.is_inference_mode_enabled():
            return func.decompose(*args, **kwargs)
        plain_args, plain_kwargs = tree_map_only(ReadOnlyTensor, lambda value: value._read(), (args, kwargs))
        if not func.is_view or not isinstance(args[0], ReadOnlyTensor):
            return func(*plain_args, **plain_kwargs)
        base = plain_args[0] if plain_args[0].stride() == args[0].stride() else plain_args[0].contiguous()
        with torch.inference_mode(args[0].is_inference()):  # autograd needs a view to be as its base
            return tree_map_only(torch.Tensor, ReadOnlyCopy, func(base, *plain_args[1:], **plain_kwargs))

    # The rest are the ways to a tensor's memory that do not go through the dispatcher.

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        self._assign(value)

    def tolist(self) -> Any:
        return self._read().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self._read().numpy(force=force)
        array.flags.writeable = False
        return array

    def __dlpack__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BufferError("a quantized layer's weight has no memory to share; export its clone()")

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __format__(self, format_spec: str) -> str:
        return format(self._read(), format_spec)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{type(self).__name__}({self._read()!r})"


class ReadOnlyCopy(ReadOnlyTensor):
    """Values that are already dequantized: a view of a weight, or the weight itself under torch.compile."""

    _copy: torch.Tensor

    def __new__(cls, values: torch.Tensor) -> "ReadOnlyCopy":
        self: ReadOnlyCopy = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=values.device,
        )
        return self

    @mark_subclass_constructor_exportable_experimental  # type: ignore[misc]
    def __init__(self, values: torch.Tensor) -> None:
        self._copy = values

    def _read(self) -> torch.Tensor:
        return self._copy

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["_copy"], None

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, torch.Tensor], meta: None, size: Any, stride: Any
    ) -> "ReadOnlyCopy":
        values: ReadOnlyCopy = ReadOnlyCopy(inner["_copy"])
        return values


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that an operator writes."""
    schema = func._schema.arguments
    given = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
    written = [given.get(argument.name) for argument in schema if argument.is_write]
    if func.namespace == "c10d" and func._opname.endswith(
        "_"
    ):  # collectives' schemas do not mark their writes
        written.append(args[0])
    return tree_leaves(written)
