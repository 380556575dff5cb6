"""Reads diffusers' norms and convolutions as lowmm's arguments, where a call may do their work for them."""

from typing import Any, NamedTuple

import torch
from torch import nn

from lowmm._conv_fusion import ChannelNorm
from lowmm._fused._module import is_unobserved
from lowmm.nn import QuantizedConv, StoredWeight

Pairs = tuple[tuple[int, int], ...]  # the padding before and after, along D, H and W

NO_PADDING: Pairs = ((0, 0),) * 3


def class_name(module: nn.Module) -> str:
    """The class of diffusers whose `forward` the module has, or ""."""
    return owner_of_forward(type(module))


def owner_of_forward(kind: type[nn.Module]) -> str:
    """A constant to torch.compile, which cannot read a function's name."""
    forward = kind.forward
    if not str(getattr(forward, "__module__", "")).startswith("diffusers.models."):
        return ""
    return forward.__qualname__.removesuffix(".forward")


def is_bare(module: nn.Module, kind: type[nn.Module]) -> bool:
    return type(module).forward is kind.forward and is_unobserved(module)


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)


class Convolution(NamedTuple):
    """A quantized convolution, in three dimensions and with its wrapper's padding."""

    stored: StoredWeight
    bias: torch.Tensor | None
    rank: int  # of the layer's own input
    stride: tuple[int, ...]
    zeros: Pairs
    edges: Pairs  # copies of the edge

    @staticmethod
    def of(module: Any) -> "Convolution | None":
        name, layer, zeros, edges = class_name(module), module, NO_PADDING, NO_PADDING
        if name == "HunyuanVideoCausalConv3d" and module.pad_mode == "replicate" and is_unobserved(module):
            layer, edges = module.conv, _pairs(module.time_causal_padding)
        if name == "WanCausalConv3d" and isinstance(module, QuantizedConv) and is_unobserved(module):
            zeros = _pairs(module._padding)
        elif not is_bare(layer, QuantizedConv):
            return None
        if layer.padding_mode != "zeros" or isinstance(layer.padding, str) or max(layer.dilation) > 1:
            return None
        rank, stride, padding = 5, layer.stride, layer.padding
        if isinstance(layer, nn.Conv2d):
            rank, stride, padding = 4, (1, stride[0], stride[-1]), (0, padding[0], padding[-1])
        if any(padding):
            if len(padding) != 3:
                return None
            zeros = tuple([(pair[0] + own, pair[1] + own) for pair, own in zip(zeros, padding, strict=True)])
        return Convolution(layer.stored(), layer.bias, rank, stride, zeros, edges)


def _pairs(for_pad: tuple[int, ...]) -> Pairs:
    """From the order of torch's pad()."""
    return (for_pad[4], for_pad[5]), (for_pad[2], for_pad[3]), (for_pad[0], for_pad[1])


def channel_norm(module: Any) -> ChannelNorm | None:
    if is_bare(module, nn.GroupNorm):
        return ChannelNorm(module.weight, module.bias, module.eps, module.num_groups)
    if class_name(module) != "WanRMS_norm" or not module.channel_first or not is_unobserved(module):
        return None
    gamma, bias = module.gamma, module.bias
    has_bias = isinstance(bias, torch.Tensor)
    if module.scale != gamma.shape[0] ** 0.5 or (not has_bias and bias != 0):
        return None
    least_square = 1e-24 / gamma.shape[0]  # F.normalize() divides by at least 1e-12
    return ChannelNorm(gamma.flatten(), bias.flatten() if has_bias else None, least_square)


def is_silu(modules: tuple[Any, ...]) -> bool:
    """Whether they are a SiLU, and then perhaps a dropout that does nothing."""
    return is_bare(modules[0], nn.SiLU) and all(
        is_bare(dropout, nn.Dropout) and not (dropout.training and dropout.p) for dropout in modules[1:]
    )
