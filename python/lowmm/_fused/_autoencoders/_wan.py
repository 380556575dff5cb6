"""The blocks of AutoencoderKLWan, in Wan 2.1 and 2.2."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn

from lowmm._conv_fusion import conv3d_interleave
from lowmm._fused._autoencoders._block import AutoencoderBlock, has_only_known_code
from lowmm._fused._autoencoders._cache import CacheSlot
from lowmm._fused._autoencoders._layers import Convolution, channels_last, class_name, is_bare
from lowmm._fused._autoencoders._offloading import can_bypass
from lowmm._fused._autoencoders._steps import can_upsample, convolve, describe_step, phases_of, step
from lowmm._gemm import gemm

Cache = list[Any] | None
Known = Mapping[str, tuple[str, str]]

_CACHED = "x feat_cache feat_idx"
_SPATIAL = (1, 2, 2)
_MOST_SCORES = 1 << 26


@dataclass(frozen=True)
class _CachedBlock(AutoencoderBlock):
    def applies(
        self, module: Any, /, feat_cache: Cache = None, feat_idx: Any = None, *_: Any, **__: Any
    ) -> bool:
        return feat_cache is None or feat_idx is not None  # the default counter is the module's own


@dataclass(frozen=True)
class Coder(_CachedBlock):
    KNOWN: ClassVar[Known] = {
        "WanEncoder3d": (_CACHED, "nonlinearity conv_in down_blocks mid_block norm_out conv_out"),
        "WanDecoder3d": (
            f"{_CACHED} first_chunk",
            "nonlinearity conv_in mid_block up_blocks norm_out conv_out",
        ),
    }
    TAKES_ANY_LAYOUT: ClassVar[bool] = True

    def describe(self, module: Any) -> str:
        last = describe_step(module.conv_out, module.norm_out, module.nonlinearity)
        return " + ".join(["channels-last", *last]) if has_only_known_code(module) else ""

    def forward(
        self,
        module: Any,
        x: torch.Tensor,
        feat_cache: Cache = None,
        feat_idx: Any = None,
        first_chunk: bool = False,
    ) -> torch.Tensor:
        cached = {} if feat_idx is None else {"feat_cache": feat_cache, "feat_idx": feat_idx}
        x = step(module.conv_in, x, slot=CacheSlot.take(feat_cache, feat_idx))
        for block in getattr(module, "down_blocks", ()):
            x = block(x) if feat_cache is None else block(x, **cached)
        x = module.mid_block(x, **cached)
        for block in getattr(module, "up_blocks", ()):
            x = block(x, **cached, first_chunk=first_chunk)
        slot = CacheSlot.take(feat_cache, feat_idx)
        return step(module.conv_out, x, module.norm_out, (module.nonlinearity,), slot=slot)


@dataclass(frozen=True)
class Residual(_CachedBlock):
    KNOWN: ClassVar[Known] = {
        "WanResidualBlock": (_CACHED, "nonlinearity norm1 conv1 norm2 dropout conv2 conv_shortcut")
    }

    def describe(self, module: Any) -> str:
        steps = describe_step(module.conv1, module.norm1, module.nonlinearity)
        return " + ".join([*steps, *(["residual"] if Convolution.of(module.conv2) else [])])

    def forward(
        self, module: Any, x: torch.Tensor, feat_cache: Cache = None, feat_idx: Any = None
    ) -> torch.Tensor:
        silu = module.nonlinearity
        inner = step(module.conv1, x, module.norm1, (silu,), slot=CacheSlot.take(feat_cache, feat_idx))
        residual, slot = step(module.conv_shortcut, x), CacheSlot.take(feat_cache, feat_idx)
        return step(module.conv2, inner, module.norm2, (silu, module.dropout), residual=residual, slot=slot)


def _frames_as_batch(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(1, -1).flatten(0, 1).movedim(-1, 1)


def _batch_as_frames(x: torch.Tensor, batch: int) -> torch.Tensor:
    return torch.unflatten(x, 0, (batch, -1)).transpose(1, 2)


def _attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """One head. torch's fast kernels take none this wide, so two GEMMs win while the scores are small."""
    if query.dtype == torch.float32 or query.shape[0] * query.shape[1] ** 2 > _MOST_SCORES:
        return nn.functional.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None])[:, 0]
    scores = gemm(query, key, out_dtype=torch.float32).mul_(query.shape[-1] ** -0.5)
    return scores.softmax(-1).to(value.dtype) @ value


@dataclass(frozen=True)
class Attention(AutoencoderBlock):
    KNOWN: ClassVar[Known] = {"WanAttentionBlock": ("x", "norm to_qkv proj")}

    def describe(self, module: Any) -> str:
        steps = describe_step(module.to_qkv, module.norm)
        return " + ".join([*steps, *(["residual"] if Convolution.of(module.proj) else [])])

    def forward(self, module: Any, x: torch.Tensor) -> torch.Tensor:
        frames = _frames_as_batch(x)
        qkv = step(module.to_qkv, frames, module.norm).movedim(1, -1).flatten(1, 2)
        pixels = torch.unflatten(_attend(*qkv.chunk(3, dim=-1)), 1, x.shape[3:]).movedim(-1, 1)
        return _batch_as_frames(step(module.proj, pixels, residual=frames), x.shape[0])


@dataclass(frozen=True)
class Resample(_CachedBlock):
    KNOWN: ClassVar[Known] = {"WanResample": (_CACHED, "resample time_conv")}

    def describe(self, module: Any) -> str:
        return "upsampling" if module.mode.startswith("up") else "padding"

    def applies(self, module: Any, /, *args: Any, **kwargs: Any) -> bool:
        pair = module.resample
        if not super().applies(module, *args, **kwargs) or not is_bare(pair, nn.Sequential) or len(pair) != 2:
            return False
        first, conv = pair[0], Convolution.of(pair[1])
        if module.mode in ("downsample2d", "downsample3d"):
            return conv is not None and is_bare(first, nn.ZeroPad2d) and first.padding == (0, 1, 0, 1)
        return (
            class_name(first) == "WanUpsample"
            and can_bypass(first)
            and (first.size, first.scale_factor, first.mode) == (None, (2, 2), "nearest-exact")
            and can_upsample(conv, _SPATIAL)
        )

    def forward(
        self, module: Any, x: torch.Tensor, feat_cache: Cache = None, feat_idx: Any = None
    ) -> torch.Tensor:
        if module.mode.startswith("up"):
            return _upsample(module, x, feat_cache, feat_idx)
        conv: Any = Convolution.of(module.resample[1])
        zeros = (conv.zeros[0], *[(before, after + 1) for before, after in conv.zeros[1:]])
        x = convolve(conv._replace(zeros=zeros), x)
        if module.mode != "downsample3d" or feat_cache is None:
            return x
        slot = CacheSlot(feat_cache, feat_idx)
        past = slot.exchange(x)
        return (
            x if past is None else step(module.time_conv, torch.cat([channels_last(past[:, :, -1:]), x], 2))
        )


def _upsample(
    module: Any, x: torch.Tensor, cache: Cache, counter: Any, shortcut: tuple[torch.Tensor, int] | None = None
) -> torch.Tensor:
    """`shortcut` is the input of a DupUp3D, and its factor in time."""
    batch, channels, frames, height, width = x.shape
    if module.mode == "upsample3d" and cache is not None:
        is_first = cache[counter[0]] is None
        slot = CacheSlot(cache, counter)
        if is_first:
            cache[slot.index] = "Rep"  # diffusers' mark: the first frame is neither doubled nor cached
        else:  # the two halves of a frame's channels are two frames
            doubled = _frames_as_batch(step(module.time_conv, x, slot=slot))
            x, frames = doubled.unflatten(1, (2, channels)).transpose(1, 2), 2 * frames
    phases = phases_of(Convolution.of(module.resample[1]), x, _SPATIAL)  # type: ignore[arg-type]
    phases = _batch_as_frames(_frames_as_batch(phases), batch)
    size = (frames, 2 * height, 2 * width)
    if shortcut is None:
        return conv3d_interleave(phases, size)
    return conv3d_interleave(
        phases, size, shortcut=shortcut[0].to(phases.device), shortcut_factors=(shortcut[1], 2, 2)
    )


@dataclass(frozen=True)
class ResidualUp(_CachedBlock):
    KNOWN: ClassVar[Known] = {
        "WanResidualUpBlock": (f"{_CACHED} first_chunk", "avg_shortcut resnets upsampler")
    }

    def describe(self, module: Any) -> str:
        return "shortcut" if self._adds_shortcut(module) else "no copy of the input"

    @staticmethod
    def _adds_shortcut(module: Any) -> bool:
        """Whether the upsampler's last pass can read the shortcut."""
        upsampler, shortcut = module.upsampler, module.avg_shortcut
        if not isinstance(getattr(upsampler, "_fusion", None), Resample) or class_name(shortcut) != "DupUp3D":
            return False
        step, rest = divmod(shortcut.in_channels, shortcut.out_channels)
        return (
            can_bypass(upsampler)
            and can_bypass(shortcut)
            and (shortcut.factor_t, shortcut.factor_s) == (2 if upsampler.mode == "upsample3d" else 1, 2)
            and rest == 0
            and shortcut.factor % step == 0
            and Resample().applies(upsampler)
        )

    def forward(
        self,
        module: Any,
        x: torch.Tensor,
        feat_cache: Cache = None,
        feat_idx: Any = None,
        first_chunk: bool = False,
    ) -> torch.Tensor:
        cached = {} if feat_cache is None else {"feat_cache": feat_cache, "feat_idx": feat_idx}
        inner = x
        for resnet in module.resnets:
            inner = resnet(inner, **cached)
        if self._adds_shortcut(module):
            factor = module.avg_shortcut.factor_t
            doubles = factor == 2 and feat_cache is not None and feat_cache[feat_idx[0]] is not None
            if factor * x.shape[2] - (factor - 1 if first_chunk else 0) == (2 if doubles else 1) * x.shape[2]:
                return _upsample(module.upsampler, channels_last(inner), feat_cache, feat_idx, (x, factor))
        if module.upsampler is not None:
            inner = module.upsampler(inner, **cached)
        if module.avg_shortcut is not None:
            inner = inner + module.avg_shortcut(x, first_chunk=first_chunk)
        return channels_last(inner)


@dataclass(frozen=True)
class ResidualDown(_CachedBlock):
    KNOWN: ClassVar[Known] = {"WanResidualDownBlock": (_CACHED, "avg_shortcut resnets downsampler")}

    def describe(self, module: Any) -> str:
        return "no copy of the input"

    def forward(
        self, module: Any, x: torch.Tensor, feat_cache: Cache = None, feat_idx: Any = None
    ) -> torch.Tensor:
        cached = {} if feat_idx is None else {"feat_cache": feat_cache, "feat_idx": feat_idx}
        inner = x
        for block in (*module.resnets, module.downsampler):
            inner = inner if block is None else block(inner, **cached)
        return channels_last(inner + _averaged(module.avg_shortcut, x))


def _averaged(shortcut: Any, x: torch.Tensor) -> torch.Tensor:
    """An AvgDown3D. Wan 2.2's averages over space alone, and moves frames into the channels."""
    if class_name(shortcut) != "AvgDown3D" or not can_bypass(shortcut):
        return shortcut(x)  # type: ignore[no-any-return]
    in_time, in_space = shortcut.factor_t, shortcut.factor_s
    if shortcut.group_size != in_space**2 or x.shape[3] % in_space or x.shape[4] % in_space:
        return shortcut(x)  # type: ignore[no-any-return]
    pixels: Any = x.movedim(1, -1)
    if in_space > 1:
        pixels = pixels.unflatten(3, (-1, in_space)).unflatten(2, (-1, in_space)).mean((3, 5))
    if missing := -x.shape[2] % in_time:
        pixels = nn.functional.pad(pixels, (0, 0, 0, 0, 0, 0, missing, 0))
    return torch.unflatten(pixels, 1, (-1, in_time)).movedim(2, -1).flatten(-2).movedim(-1, 1)
