"""Fuses diffusers' autoencoders: Wan's, HunyuanVideo's and AutoencoderKL.

Each block keeps its input's layout, and the encoder and the decoder make that channels-last from their first
layer to their last. A block that is not recognized runs its own `forward` between the others.
"""

from collections.abc import Mapping

from torch import nn

from lowmm._fused._autoencoders import _kl, _wan
from lowmm._fused._autoencoders._block import AutoencoderBlock

_CODERS = (_wan.Coder, _kl.Coder)
_RESIDUAL_BLOCKS = (_wan.Residual, _kl.Residual)

AUTOENCODER_BLOCKS: tuple[type[AutoencoderBlock], ...] = (
    *_CODERS,
    *_RESIDUAL_BLOCKS,
    _wan.Attention,
    _wan.Resample,
    _wan.ResidualUp,
    _wan.ResidualDown,
    _kl.Upsample,
    _kl.Downsample,
    _kl.CausalUpsample,
    _kl.CausalDownsample,
)


def sensitive_layers(modules: Mapping[str, nn.Module]) -> set[nn.Module]:
    """The autoencoders' layers outside the residual branches or in the middle block. In FP8 they
    cause most of the error, and they are a small part of the work."""
    trunk: set[nn.Module] = set()
    branches: set[nn.Module] = set()
    for name, module in modules.items():
        if any(kind.knows(module) for kind in _CODERS):
            trunk.update(module.modules())
        elif any(kind.knows(child) for child in module.children() for kind in _CODERS):
            trunk.update(child for own, child in module.named_children() if own.endswith("quant_conv"))
        elif "mid_block" not in name.split(".") and any(kind.knows(module) for kind in _RESIDUAL_BLOCKS):
            branches.update(module.get_submodule("conv1").modules(), module.get_submodule("conv2").modules())
    return trunk - branches
