"""Reads diffusers' norms and convolutions as lowmm's arguments, where a call may do their work for them."""

from typing import Any, NamedTuple

import torch
from torch import nn

from lowmm._conv_fusion import ChannelNorm
from lowmm._fused._autoencoders._offloading import can_bypass, execution_device, parameter_of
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
    return type(module).forward is kind.forward and can_bypass(module)


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)


class Convolution(NamedTuple):
    """A quantized convolution, in three dimensions and with its wrapper's padding."""

    layer: QuantizedConv
    stored: StoredWeight
    rank: int  # of the layer's own input
    stride: tuple[int, ...]
    zeros: Pairs
    edges: Pairs  # copies of the edge

    @staticmethod
    def of(module: Any) -> "Convolution | None":
        name, layer, zeros, edges = class_name(module), module, NO_PADDING, NO_PADDING
        if name == "HunyuanVideoCausalConv3d" and module.pad_mode == "replicate" and can_bypass(module):
            layer, edges = module.conv, _pairs(module.time_causal_padding)
        if name == "WanCausalConv3d" and isinstance(module, QuantizedConv) and can_bypass(module):
            zeros = _pairs(layer._padding)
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
        return Convolution(layer, layer.stored(), rank, stride, zeros, edges)

    def onto_device(self, x: torch.Tensor) -> torch.Tensor:
        device = execution_device(self.layer)
        return x if device is None else x.to(device)

    def bias(self) -> Any:
        return parameter_of(self.layer, "bias", execution_device(self.layer))


def _pairs(for_pad: tuple[int, ...]) -> Pairs:
    """From the order of torch's pad()."""
    return (for_pad[4], for_pad[5]), (for_pad[2], for_pad[3]), (for_pad[0], for_pad[1])


def channel_norm(module: Any, conv: Convolution) -> ChannelNorm | None:
    device = execution_device(conv.layer) or execution_device(module)
    if is_bare(module, nn.GroupNorm):
        weight, bias = parameter_of(module, "weight", device), parameter_of(module, "bias", device)
        return ChannelNorm(weight, bias, module.eps, module.num_groups)
    if class_name(module) != "WanRMS_norm" or not module.channel_first or not can_bypass(module):
        return None
    gamma, bias = parameter_of(module, "gamma", device), parameter_of(module, "bias", device)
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
