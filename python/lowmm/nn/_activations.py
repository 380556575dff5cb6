"""Recognizes a model's activation function by its values, because configs mislead: gpt-oss's says silu."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from lowmm._activation import FUNCTIONS, applied

_SAMPLES = (-1e4, -50, -9, -2.7, -2, -0.3, 0.4, 1.5, 2.7, 6, 8, 50, 1e4)
_TOLERANCE = 1e-5  # GELU's two forms differ by 5e-4 at 2.7


@dataclass(frozen=True)
class Activation:
    """The keywords of linear() that give an activation."""

    act: str
    interleaved: bool = False
    alpha: float | None = None
    limit: float | None = None

    def keywords(self) -> dict[str, Any]:
        return {"act": self.act, "interleaved": self.interleaved, "alpha": self.alpha, "limit": self.limit}

    def __call__(self, gate: torch.Tensor, up: torch.Tensor | None) -> torch.Tensor:
        return applied(self.act, self.alpha, self.limit, gate, up)


def samples(width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Gate and up values [rows, width] that hold each pair of _SAMPLES."""
    values, count = torch.tensor(_SAMPLES, dtype=torch.float32, device="cpu"), len(_SAMPLES)
    index = torch.arange((count**2 // width + 1) * width, device="cpu").view(-1, width)
    return values[index % count], values[index // count % count]


def side_by_side(gate: torch.Tensor, up: torch.Tensor, interleaved: bool) -> torch.Tensor:
    return torch.stack([gate, up], -1 if interleaved else -2).flatten(-2)


def recognize(
    actual: torch.Tensor, gate: torch.Tensor, up: torch.Tensor | None, owner: Any, interleaved: bool = False
) -> Activation | None:
    """The activation that gives `actual` for the samples. Its settings are among `owner`'s attributes."""
    if actual.shape != gate.shape:
        return None
    slack = 1 if up is None else 1 + up.abs()
    for candidate in _candidates(up is not None, owner, interleaved):
        expected = candidate(gate, up)
        if ((actual - expected).abs() <= _TOLERANCE * (expected.abs() + slack)).all():
            return candidate
    return None


def _candidates(gated: bool, owner: Any, interleaved: bool) -> Iterator[Activation]:
    if not gated:
        yield from map(Activation, FUNCTIONS)
        return
    for name in ("silu_mul", "gelu_mul", "gelu_tanh_mul"):
        yield Activation(name, interleaved)
    for limit in numbers_of(owner, "limit"):
        yield Activation("silu_mul_clamped", interleaved, limit=limit)
        for alpha in numbers_of(owner, "alpha"):
            yield Activation("swiglu_oai", interleaved, alpha, limit)


def numbers_of(owner: Any, word: str) -> list[float]:
    """The positive numbers among the attributes whose names hold the word."""
    values = [value for name, value in vars(owner).items() if word in name]
    return [float(value) for value in values if type(value) in (int, float) and value > 0]
