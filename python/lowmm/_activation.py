"""The activations that linear() and moe() take by name."""

from lowmm import _native

# The library's defaults, which are gpt-oss's.
ALPHA = 1.702
LIMIT = 7.0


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
