"""Wan's causal cache: for each convolution, the last frames of its input in the chunks so far."""

import weakref
from typing import Any

import torch

from lowmm._conv_fusion import empty_channels_last
from lowmm._formats import FLOATS

_KEPT = 2  # frames
_LEAST_SHARERS = 3  # with fewer, a pool's spare frames cost more memory than its saved copies are worth


class _Pool:
    """Frames that the convolutions with one shape of input share, so that their cached frames need no copy.

    A chunk is written right after its convolution's cached frames, and its last frames are the next cache.
    What that frees lies right after the next convolution's frames. So all caches move up through the pool,
    and only one that reaches the end is copied. A place is taken while the tensor that shows it lives.
    """

    def __init__(self, frames: torch.Tensor) -> None:
        self.frames = frames
        self.entries: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

    def start_of(self, entry: torch.Tensor) -> int | None:
        return next((start for start, held in self.entries.items() if held is entry), None)

    def is_free(self, start: int, end: int) -> bool:
        return end <= self.frames.shape[2] and not any(start - _KEPT < held < end for held in self.entries)

    def last_room_for(self, count: int) -> int | None:
        starts = range(self.frames.shape[2] - count, -1, -1)
        return next((start for start in starts if self.is_free(start, start + count)), None)

    def entry(self, start: int) -> torch.Tensor:
        self.entries[start] = entry = self.frames[:, :, start : start + _KEPT]
        _POOLS[id(entry)] = self
        weakref.finalize(entry, _POOLS.pop, id(entry))
        return entry


_POOLS: dict[int, _Pool] = {}  # by the identities of their entries


def _kind(frames: Any) -> object:
    if not isinstance(frames, torch.Tensor):
        return None
    return frames.shape[:2], frames.shape[3:], frames.dtype, frames.device


class CacheSlot:
    """A convolution's entry in diffusers' `feat_cache`."""

    def __init__(self, cache: list[Any], counter: list[int]) -> None:
        self.cache, self.index = cache, counter[0]
        counter[0] += 1
        entry = cache[self.index]
        self.past = entry if isinstance(entry, torch.Tensor) else None
        self._place: tuple[_Pool, int] | None = None  # where the frames of extend() end

    @staticmethod
    def take(cache: list[Any] | None, counter: list[int]) -> "CacheSlot | None":
        return None if cache is None else CacheSlot(cache, counter)

    def may_hold(self, dtype: torch.dtype) -> bool:
        """Frames that another path has left are not quantized."""
        return self.past is None or dtype in FLOATS or dtype == self.past.dtype

    def exchange(self, x: torch.Tensor) -> torch.Tensor | None:
        """Returns the frames before `x`, and keeps the last ones."""
        past = self.past
        frames = x if past is None or x.shape[2] >= _KEPT else torch.cat([past.to(x.device), x], 2)
        self.cache[self.index] = frames[:, :, -_KEPT:].clone()
        return past

    def extend(self, x: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        """The cached frames followed by room for those of `x`, and that room. keep() comes next."""
        past, self.past = self.past, None
        count = 0 if past is None else past.shape[2]
        total = count + x.shape[2]
        pool = None if past is None else self._pool_for(past, x, dtype)
        start = None if pool is None or past is None else pool.start_of(past)
        in_place = pool is not None and start is not None and pool.is_free(start + count, start + total)
        if pool is not None and not in_place:
            start = pool.last_room_for(total)
        if pool is None or start is None:
            frames = empty_channels_last(x, (*x.shape[:2], total, *x.shape[3:]), dtype)
        else:
            frames, self._place = pool.frames[:, :, start : start + total], (pool, start + total)
        if past is not None and not in_place:
            frames[:, :, :count].copy_(past)
        return frames, frames[:, :, count:]

    def keep(self, frames: torch.Tensor) -> None:
        self.cache[self.index] = None  # frees the old frames first
        if self._place is not None:
            frames = self._place[0].entry(self._place[1] - _KEPT)
        elif frames.shape[2] > _KEPT:
            frames = frames[:, :, -_KEPT:].clone()
        self.cache[self.index] = frames

    def _pool_for(self, past: torch.Tensor, x: torch.Tensor, dtype: torch.dtype) -> _Pool | None:
        if torch.compiler.is_compiling() or _kind(past) != (x.shape[:2], x.shape[3:], dtype, x.device):
            return None
        if (pool := _POOLS.get(id(past))) is None:
            kind = _kind(past)
            sharers = [entry for entry in self.cache if _kind(entry) == kind]
            pool = next((_POOLS[id(entry)] for entry in sharers if id(entry) in _POOLS), None)
            if pool is None and len(sharers) >= _LEAST_SHARERS:
                size = _KEPT * len(sharers) + 2 * x.shape[2]
                pool = _Pool(empty_channels_last(x, (*x.shape[:2], size, *x.shape[3:]), dtype))
        is_writable = pool is not None and pool.frames.is_inference() <= torch.is_inference_mode_enabled()
        return pool if is_writable else None
