"""lowmm computes no gradients. A forward pass works with autograd on, and the backward pass says so."""

from typing import Any

import torch

_MESSAGE = "lowmm's operators and quantized layers are for inference, and have no gradient"

# An operator, so that torch.compile can trace the backward pass and fails only if it is run.
_library = torch.library.Library("lowmm", "FRAGMENT")
_library.define("refuse_gradient(Tensor gradient, Tensor like) -> Tensor")


def _refuse(gradient: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    raise RuntimeError(_MESSAGE)


_library.impl("refuse_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake("lowmm::refuse_gradient", lambda _, like: torch.empty_like(like), lib=_library)


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        ctx.source_shape, ctx.source_dtype = source.shape, source.dtype
        return result.clone()  # autograd forbids changes in place to an input that is handed back

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        like = gradient.new_empty((), dtype=ctx.source_dtype).expand(ctx.source_shape)
        # Handing the gradient on keeps earlier refusals from being moved into a compiled forward pass.
        return gradient, torch.ops.lowmm.refuse_gradient(gradient, like)


def for_inference(result: torch.Tensor, *inputs: object) -> torch.Tensor:
    """`result`, tied to the inputs that want a gradient, so that asking for one raises."""
    if torch.is_grad_enabled():
        for source in inputs:
            if isinstance(source, torch.Tensor) and source.requires_grad:
                result = _NoGradient.apply(result, source)  # type: ignore[no-untyped-call]
    return result
