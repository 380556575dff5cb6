"""Checks of arguments. As the library's own do, each message starts with the argument's name."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any

import torch

from lowmm._formats import FLOATS

_LARGEST_SCALE = torch.finfo(torch.float32).max


def tensor(value: object, name: str, dtypes: Sequence[torch.dtype] = FLOATS) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name}: has the type {type(value).__name__}, but must be a tensor")
    if value.dtype not in dtypes:
        raise TypeError(f"{name}: has the dtype {value.dtype}, but must be {_one_of(dtypes)}")
    return value


def float_dtype(value: torch.dtype, name: str) -> torch.dtype:
    if value not in FLOATS:
        raise TypeError(f"{name}: is {value!r}, but must be {_one_of(FLOATS)}")
    return value


def whole(value: Any, name: str) -> int:
    """`value` as an int. NumPy's integers count, as they do for torch."""
    if isinstance(value, int | torch.SymInt):  # operator.index() would tie a traced graph to the value
        return value  # type: ignore[return-value]
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: has {value!r} where a whole number must be") from None


def real(value: float, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name}: is {value!r}, but must be a number")
    return float(value)


def device(value: torch.device | str | int) -> torch.device:
    if not isinstance(value, torch.device | str | int):
        hint = "; dequantize() changes the type" if isinstance(value, torch.dtype) else ""
        raise TypeError(f"device: is {value!r}, but must be a device{hint}")
    try:
        return torch.device(value)
    except RuntimeError as error:
        raise ValueError(f"device: is {value!r}, which torch does not take: {error}") from None


def model(value: object) -> None:
    if not isinstance(value, torch.nn.Module):
        raise TypeError(f"model: has the type {type(value).__name__}, but must be a torch.nn.Module")


def scale(value: torch.Tensor | float | None, name: str, like: torch.Tensor) -> torch.Tensor | None:
    """A number or a tensor as the library takes scales: in FP32, on the device."""
    if value is None:
        return None
    if isinstance(value, torch.Tensor) and value.dtype is torch.float32:
        return value
    if isinstance(value, numbers.Real):
        number = float(value)
        if not 0 <= number <= _LARGEST_SCALE:
            raise ValueError(f"{name}: is {value}, but must be finite in FP32 and not negative")
        return like.new_full((), number, dtype=torch.float32)
    return tensor(value, name).detach().float()


def rank(shape: Sequence[int], name: str, ranks: Sequence[int], wanted: str) -> None:
    if len(shape) not in ranks:
        raise ValueError(f"{name}: has the shape {list(shape)}, but must be {wanted}")


def shaped(value: object, name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """A tensor of the result's shape."""
    given = tensor(value, name)
    if given.shape != shape:
        raise ValueError(f"{name}: has the shape {list(given.shape)}, but the result has {list(shape)}")
    return given


def output(
    out: torch.Tensor | None,
    out_dtype: torch.dtype | None,
    accumulate: bool,
    shape: Sequence[int],
    like: torch.Tensor,
) -> torch.Tensor:
    """The caller's `out`, checked, or a new one on the device of `like` and, if it can be, of its dtype."""
    if out is None:
        if accumulate:
            raise ValueError("accumulate: is set, but there is no out to add to")
        # torch parses a size faster by its name.
        if out_dtype is not None:
            return like.new_empty(size=shape, dtype=float_dtype(out_dtype, "out_dtype"))
        return (
            like.new_empty(size=shape)
            if like.dtype in FLOATS
            else like.new_empty(size=shape, dtype=torch.bfloat16)
        )
    if out_dtype is not None and out_dtype != tensor(out, "out").dtype:
        raise TypeError(f"out_dtype: is {out_dtype}, but out has {out.dtype}")
    return writable(out, "out", tuple(shape))


def writable(value: object, name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """A caller's tensor that the call is about to write."""
    out = shaped(value, name, shape)
    if out.requires_grad and torch.is_grad_enabled() and (out if out._base is None else out._base).is_leaf:
        raise ValueError(f"{name}: is a leaf that requires a gradient, or a view of one; use torch.no_grad()")
    if not torch.compiler.is_compiling():
        torch.autograd.graph.increment_version(out)
    return out


def _one_of(dtypes: Sequence[torch.dtype]) -> str:
    return " or ".join([str(dtype) for dtype in dtypes])
