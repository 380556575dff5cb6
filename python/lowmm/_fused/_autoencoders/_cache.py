"""Wan's causal cache: for each convolution, the last frames of its input in the chunks so far."""

from typing import Any

import torch

from lowmm._conv_fusion import empty_channels_last
from lowmm._formats import FLOATS

_KEPT = 2  # frames


class CacheSlot:
    """A convolution's entry in diffusers' `feat_cache`."""

    def __init__(self, cache: list[Any], counter: list[int]) -> None:
        self.cache, self.index = cache, counter[0]
        counter[0] += 1
        entry = cache[self.index]
        self.past = entry if isinstance(entry, torch.Tensor) else None

    @staticmethod
    def take(cache: list[Any] | None, counter: list[int]) -> "CacheSlot | None":
        return None if cache is None else CacheSlot(cache, counter)

    def may_hold(self, dtype: torch.dtype) -> bool:
        """Frames that another path has left are not quantized."""
        return self.past is None or dtype in FLOATS or dtype == self.past.dtype

    def exchange(self, x: torch.Tensor) -> torch.Tensor | None:
        """Returns the frames before `x`, and keeps the last ones."""
        past = self.past
        self.keep(x if past is None or x.shape[2] >= _KEPT else torch.cat([past.to(x.device), x], 2))
        return past

    def extend(self, x: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        """The cached frames followed by room for those of `x`, and that room."""
        count = 0 if self.past is None else self.past.shape[2]
        frames = empty_channels_last(x, (*x.shape[:2], count + x.shape[2], *x.shape[3:]), dtype)
        if self.past is not None:
            frames[:, :, :count].copy_(self.past)
        self.cache[self.index] = self.past = None
        return frames, frames[:, :, count:]

    def keep(self, frames: torch.Tensor) -> None:
        self.cache[self.index] = frames[:, :, -_KEPT:].clone()
