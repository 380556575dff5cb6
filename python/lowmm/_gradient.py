"""Which calls have a gradient. Any other works with autograd on, and asking for its derivative raises.

Its result is tied to its differentiable inputs by a node whose derivative raises. Quantized and packed
tensors have integer parts, which autograd cannot follow, so they carry a History instead.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

# References to what a quantized or packed tensor was made from. A leaf's is weak, so that quantizing a
# parameter does not keep it alive. Any other tensor is represented by its zero.
History = tuple[Callable[[], torch.Tensor | None], ...]

_MESSAGE = (
    "this call of lowmm is for inference; use torch.no_grad(), or detach() its inputs. backward() passes "
    "only through quantized layers, and through gemm, linear, grouped_gemm and moe with frozen weights"
)
_TRAINED_WEIGHTS = (
    "this call of lowmm is for inference, since its weights require a gradient; detach() them before any "
    "quantize() or pack(), or train them by lowmm.training"
)
_QUANTIZED_INPUT = (
    "this call of lowmm is for inference, since its input is quantized already; pass the plain input to "
    "linear() or moe() with `activations`, or detach() it"
)
_WRITES_OUT = (
    "this call of lowmm is for inference, since it writes `out`; take its result, or detach() its inputs"
)

# An operator, so that torch.compile can trace the backward pass and fails only if it is run.
_library = torch.library.Library("lowmm", "FRAGMENT")
_library.define("refuse_gradient(Tensor gradient, Tensor like) -> Tensor")


def _refuse(gradient: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    raise RuntimeError(_MESSAGE)


_library.impl("refuse_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake("lowmm::refuse_gradient", lambda _, like: torch.empty_like(like), lib=_library)


class _Tie(torch.autograd.Function):
    """Ties a result to its sources in place, with no kernel. Only eager reverse mode can use it."""

    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, message: str, *sources: torch.Tensor) -> torch.Tensor:
        ctx.message = message
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise RuntimeError(ctx.message)


class _Zero(torch.autograd.Function):
    """A scalar zero that depends on a tensor. Subtracting it ties a result, and changes no value."""

    @staticmethod
    def forward(ctx: Any, source: torch.Tensor, device: torch.device) -> torch.Tensor:
        ctx.source_shape, ctx.source_dtype, ctx.source_device = source.shape, source.dtype, source.device
        return torch.zeros((), dtype=torch.float32, device=device)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        like = torch.empty((), dtype=ctx.source_dtype, device=ctx.source_device).expand(ctx.source_shape)
        return torch.ops.lowmm.refuse_gradient(gradient, like), None


class _TransformedZero(torch.autograd.Function):
    """_Zero for forward mode and torch.func. This form is slower, and torch.compile cannot trace it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(source: torch.Tensor, device: torch.device) -> torch.Tensor:
        return torch.zeros((), dtype=torch.float32, device=device)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """There is nothing to save, but torch.func requires the method."""

    @staticmethod
    def backward(ctx: Any, *derivatives: Any) -> Any:
        raise RuntimeError(_MESSAGE)

    jvp = backward


class _StrongReference:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __call__(self) -> torch.Tensor:
        return self.tensor


def _transformed() -> bool:
    """Whether a tensor may be differentiated although its requires_grad is False."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def _plain_autograd() -> bool:
    return not torch.compiler.is_compiling() and not _transformed()


def needs_gradient(x: torch.Tensor, other: torch.Tensor | None = None) -> bool:
    """Whether a quantized layer must record its backward pass. Forward mode and torch.func stay refused."""
    if not torch.is_grad_enabled():
        return False
    return (x.requires_grad or (other is not None and other.requires_grad)) and not _transformed()


def is_constant(*inputs: object) -> bool:
    """Whether no derivative can be asked for. It spares the usual call the time of the checks below."""
    return (not torch.is_grad_enabled() and forward_ad._current_level < 0) or not _differentiable(inputs)


def has_gradient(variables: tuple[object, ...], frozen: tuple[object, ...]) -> bool:
    """Whether a call records its backward pass: a variable needs it, and nothing else in the call does."""
    if not torch.is_grad_enabled():
        return False
    for value in variables:
        if value is not None and isinstance(value, torch.Tensor) and value.requires_grad:
            break
    else:
        return False
    others = tuple([value for value in variables if not isinstance(value, torch.Tensor)])
    return not _transformed() and not _differentiable(frozen + others)


def as_output(ctx: Any, result: torch.Tensor) -> torch.Tensor:
    """What an autograd.Function returns that only adds a gradient to a result, which it is given.

    torch.compile cannot be trusted with an operator's call inside the Function: it drops the gradient of a
    result that is written in place, and fails on some dynamic shapes.
    """
    if torch.compiler.is_compiling():
        return result.clone()
    ctx.mark_dirty(result)
    return result


def _differentiable(inputs: tuple[object, ...]) -> list[torch.Tensor]:
    """Those tensors among the inputs and their histories by which a derivative can be asked for."""
    transformed = _transformed()
    found = []
    for value in inputs:
        if value is None:
            continue
        if isinstance(value, torch.Tensor):
            if value.is_floating_point() if transformed else value.requires_grad:
                found.append(value)
        elif references := getattr(value, "_history", None):
            found += _differentiable(tuple([reference() for reference in references]))
    return found


def _zero(source: torch.Tensor, device: torch.device) -> torch.Tensor:
    transformed = _transformed()
    if transformed and torch.compiler.is_compiling():
        raise RuntimeError(_MESSAGE)
    zero: torch.Tensor = (_TransformedZero if transformed else _Zero).apply(source, device)  # type: ignore[no-untyped-call]
    return zero


def history(*inputs: object) -> History:
    """The History of a quantized or packed tensor that is made from these inputs."""
    if is_constant(*inputs):
        return ()
    plain, sources = _plain_autograd(), _differentiable(inputs)
    return tuple(
        [weakref.ref(s) if plain and s.is_leaf else _StrongReference(_zero(s, s.device)) for s in sources]
    )


def for_inference(
    result: torch.Tensor, *inputs: object, weights: tuple[object, ...] = (), message: str = _MESSAGE
) -> torch.Tensor:
    """Ties `result`, in place, to the inputs, so that asking for a derivative by any of them raises.

    `weights` names those among them that a GEMM needs frozen. Its own input is then the first.
    """
    if (torch.is_grad_enabled() or forward_ad._current_level >= 0) and (sources := _differentiable(inputs)):
        if _plain_autograd():
            if _differentiable(weights):
                message = _TRAINED_WEIGHTS
            elif weights and not isinstance(inputs[0], torch.Tensor):
                message = _QUANTIZED_INPUT
            _Tie.apply(result, message, *sources)  # type: ignore[no-untyped-call]
        else:
            for source in sources:
                result.sub_(_zero(source, result.device))
    return result


def _is_read(out: torch.Tensor, inputs: tuple[object, ...]) -> bool:
    return any(value is out or getattr(value, "_base", None) is out for value in inputs)


def for_inference_out(out: torch.Tensor, keeps_values: bool, *inputs: object) -> torch.Tensor:
    """for_inference() for the caller's `out`. `keeps_values` says whether its old values count in the new."""
    outdated = out.requires_grad and not keeps_values and out._base is None
    if outdated and torch.is_grad_enabled() and _plain_autograd() and not _is_read(out, inputs):
        out.detach_()  # or a buffer that is used again and again would keep the graphs of all its calls
    return for_inference(out, out, *inputs, message=_WRITES_OUT)
