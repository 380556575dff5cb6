"""An activation function whose output AWQ divides by a scale for each channel."""

from collections.abc import Sequence

import torch
from torch import nn


class ScaledActivation(nn.Module):
    """AWQ has multiplied the next layer's columns by the same `scales`."""

    def __init__(self, act: nn.Module, shape: Sequence[int]) -> None:
        super().__init__()
        self.act = act
        self.scales = nn.Parameter(torch.ones(tuple(shape), dtype=torch.float32))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.act(x) / self.scales
        return result.to(x.dtype)
