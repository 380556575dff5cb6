"""The activations that linear() and moe() take by name."""

from collections.abc import Callable

import torch
from torch.nn import functional

from lowmm import _native

# The library's defaults, which are gpt-oss's.
ALPHA = 1.702
LIMIT = 7.0

FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu2": lambda x: functional.relu(x).square(),
}


def activation(act: str) -> tuple[int, int]:
    """The entry of _native.ACTIVATIONS."""
    if not isinstance(act, str):
        raise TypeError(f"act: has the type {type(act).__name__}, but must be the name of an activation")
    if act not in _native.ACTIVATIONS:
        raise ValueError(f'act: "{act}" is not an activation; they are {", ".join(_native.ACTIVATIONS)}')
    return _native.ACTIVATIONS[act]


def require_taken(act: str | None, alpha: float | None, limit: float | None) -> None:
    for name, value, takers in (
        ("alpha", alpha, ("swiglu_oai",)),
        ("limit", limit, ("silu_mul_clamped", "swiglu_oai")),
    ):
        if value is not None and act not in takers:
            raise ValueError(f"{name}: is given, but it is for {' or '.join(takers)}, and act is {act}")


def applied(
    act: str, alpha: float | None, limit: float | None, gate: torch.Tensor, up: torch.Tensor | None
) -> torch.Tensor:
    """An activation by torch's operators. A setting is None only if the activation has no use for it."""
    if up is None:
        return FUNCTIONS[act](gate)
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if alpha is not None:
        return gate * torch.sigmoid(alpha * gate) * (up + 1)
    return FUNCTIONS[act.partition("_mul")[0]](gate) * up


def activated(
    values: torch.Tensor, act: str, interleaved: bool, alpha: float | None, limit: float | None
) -> torch.Tensor:
    """What linear() makes of a GEMM's result, in a way that autograd follows."""
    if activation(act)[1] == 1:
        return applied(act, None, None, values, None)
    if act == "swiglu_oai" and alpha is None:
        alpha = ALPHA
    if act in ("swiglu_oai", "silu_mul_clamped") and limit is None:
        limit = LIMIT
    gate, up = values.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else values.chunk(2, -1)
    return applied(act, alpha, limit, gate, up)
