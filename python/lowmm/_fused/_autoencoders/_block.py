"""What the fusions of all the autoencoders' blocks share: how one is recognized, and when it may run."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn

from lowmm._formats import FLOATS
from lowmm._fused._autoencoders._layers import channels_last, class_name, owner_of_forward
from lowmm._fused._module import Fusion, is_inference, original
from lowmm._norm import RmsNorm


@dataclass(frozen=True)
class AutoencoderBlock(Fusion):
    """Stands in for the `forward` of some of diffusers' classes."""

    # By class, the parameters of the `forward` that is known, and the children that it may have.
    KNOWN: ClassVar[Mapping[str, tuple[str, str]]]
    TAKES_ANY_LAYOUT: ClassVar[bool] = False

    @classmethod
    def knows(cls, module: nn.Module) -> bool:
        if (known := cls.KNOWN.get(class_name(module))) is None:
            return False
        parameters = list(inspect.signature(type(module).forward).parameters)[1:]
        return parameters == known[0].split() and set(module._modules) <= set(known[1].split())

    @classmethod
    def find(cls, module: nn.Module) -> Fusion | None:
        torch.compiler.assume_constant_result(owner_of_forward)  # not on import, which it slows by seconds
        fusion = cls()
        return fusion if cls.knows(module) and fusion.applies(module) and fusion.describe(module) else None

    def applies(self, module: Any, /, *args: Any, **kwargs: Any) -> bool:
        """Whether forward() does what the module would now, with these arguments after the input."""
        return True

    def forward(self, module: Any, x: torch.Tensor, /, *args: Any, **kwargs: Any) -> torch.Tensor:
        """The result is channels-last, and so is `x` unless TAKES_ANY_LAYOUT."""
        raise NotImplementedError

    def run(
        self, module: Any, norm: RmsNorm | None, residual: torch.Tensor | None, /, *args: Any, **kwargs: Any
    ) -> Any:
        x = args[0] if args else None
        usual = isinstance(x, torch.Tensor) and x.dtype in FLOATS and x.dim() in (4, 5) and x.numel() > 0
        if x is None or not (usual and is_inference(x) and self.applies(module, *args[1:], **kwargs)):
            return original(module, norm, residual, *args, **kwargs)
        result = self.forward(module, x if self.TAKES_ANY_LAYOUT else channels_last(x), *args[1:], **kwargs)
        return result if x.stride(1) == 1 and not x.is_contiguous() else result.contiguous()


def has_only_known_code(module: nn.Module) -> bool:
    """Other code may call view() on its input, and so need it contiguous."""
    packages = {
        str(getattr(type(each).forward, "__module__", "")).partition(".")[0] for each in module.modules()
    }
    return packages <= {"diffusers", "torch", "lowmm"}
