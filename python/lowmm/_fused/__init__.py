"""Moves the work around a model's quantized layers into their calls. docs/transformers.md lists what fuses.

A module is fused by becoming an instance of a subclass with another `forward`. Its children, parameters and
state_dict stay as they were, and each call checks that no hook observes the work that it leaves out.
"""

from torch import nn

from lowmm._fused._autoencoders import AUTOENCODER_BLOCKS
from lowmm._fused._block import Block
from lowmm._fused._feed_forward import FeedForward
from lowmm._fused._mixture import Mixture
from lowmm._fused._module import Fused, Fusion
from lowmm._fused._projections import Projections
from lowmm._huggingface import library_of
from lowmm.nn import QuantizedLayer

# By the package that defines a module's `forward`. Other code is never run on samples, since it may have side
# effects. diffusers knows its transformers' blocks by their exact classes, so they cannot be fused.
_TRANSFORMERS = (Mixture, Block, FeedForward, Projections)
_KINDS: dict[str, tuple[type[Fusion], ...]] = {
    "transformers": _TRANSFORMERS,
    "transformers_modules": _TRANSFORMERS,
    "diffusers": (*AUTOENCODER_BLOCKS, FeedForward, Fusion),
}


def fuse(model: nn.Module) -> dict[str, str]:
    """Fuses what it can, and returns what was fused by the names of the modules."""
    modules = dict(model.named_modules())
    for module in reversed(modules.values()):  # children first
        fuse_module(module)
        if not isinstance(getattr(module, "_fusion", None), Block | Mixture):
            for child in module.children():
                if isinstance(child, Fused) and _needs_a_block(child._fusion):
                    child.unfuse()
    fused = {name: module for name, module in modules.items() if isinstance(module, Fused)}
    descriptions = {name: module._fusion.describe(module) for name, module in fused.items()}
    return {name: text for name, text in descriptions.items() if text}


def fuse_module(module: nn.Module) -> None:
    if isinstance(module, Fused):
        module.unfuse()
    kinds = _KINDS.get(str(getattr(type(module).forward, "__module__", "")).partition(".")[0], ())
    if not kinds or library_of(module) or isinstance(module, QuantizedLayer) or "forward" in vars(module):
        return
    if any(isinstance(layer, QuantizedLayer) for layer in module.modules()):
        for kind in kinds:
            if fusion := kind.find(module):
                Fused.install(module, fusion)
                return


def _needs_a_block(fusion: Fusion) -> bool:
    """Whether it gains only when it is given a norm or a residual."""
    return isinstance(fusion, Projections) and len(fusion.firsts) < 2


def unfuse(model: nn.Module) -> None:
    for module in list(model.modules()):
        if isinstance(module, Fused):
            module.unfuse()
