"""How a module takes a Fusion, and the checks that say whether its children may be bypassed."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn.modules import module as torch_module

from lowmm import _native
from lowmm._formats import FLOAT_NAMES
from lowmm._fused._diffusers import fuse_projections
from lowmm._linear import linear
from lowmm._norm import RmsNorm, rms_norm
from lowmm.nn import QuantizedLinear, StoredWeight
from lowmm.nn._activations import Activation
from lowmm.nn._layer import change_class


@dataclass(frozen=True)
class Fusion:
    """One way to run a module. It holds names and types, and reads tensors from the module at each call.

    This base class runs the module's own `forward`.
    """

    @classmethod
    def find(cls, module: nn.Module) -> "Fusion | None":
        """The fusion of this kind that computes what the module does, if there is one."""
        return cls() if hasattr(module, "fuse_projections") else None

    def describe(self, module: nn.Module) -> str:
        return ""

    def join(self, module: nn.Module) -> None:
        """Joins the weights that share a GEMM, or separates those that no longer can."""

    def run(
        self, module: Any, norm: RmsNorm | None, residual: torch.Tensor | None, /, *args: Any, **kwargs: Any
    ) -> Any:
        """The module's `forward`, with `norm` on its first input and `residual` added to its result."""
        return original(module, norm, residual, *args, **kwargs)


class Fused(nn.Module):
    """Modules of one class with equal fusions share a subclass, and so torch.compile's checks of it."""

    _fusion: ClassVar[Fusion]
    _original_class: ClassVar[type[nn.Module]]

    @staticmethod
    def install(module: nn.Module, fusion: Fusion) -> None:
        torch.compiler.assume_constant_result(_has_our_forward)  # not on import, which it slows by seconds
        fusion.join(module)
        module.register_load_state_dict_post_hook(_join_again)
        change_class(module, _fused_class(type(module), type(module).forward, fusion))  # type: ignore[arg-type]

    def unfuse(self) -> None:
        """Leaves joined weights joined, and so at their addresses."""
        hooks = self._load_state_dict_post_hooks
        for key in [key for key, hook in hooks.items() if hook is _join_again]:
            del hooks[key]
        change_class(self, self._original_class)

    def __setattr__(self, name: str, value: Any) -> None:
        old = self._modules.get(name)
        super().__setattr__(name, value)
        if old is not None and old is not value:  # as when peft wraps a layer, or unwraps it
            if isinstance(old, QuantizedLinear):
                old.quantized.separate()
            self._fusion.join(self)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        vars(self)["_was_joined"] = bool(self._fusion.describe(self))
        super()._load_from_state_dict(*arguments)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _empty_module, (self._original_class,), self.__getstate__()  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        from lowmm._fused import fuse_module  # which imports this file

        super().__setstate__(state)  # type: ignore[no-untyped-call]
        fuse_module(self)


def _join_again(module: Any, _: object) -> None:
    """Weights that were loaded in other formats have left their joined matrix."""
    if vars(module).pop("_was_joined", False):
        module._fusion.join(module)


@functools.cache
def _fused_class(original: type[nn.Module], original_forward: Any, fusion: Fusion) -> type[nn.Module]:
    @functools.wraps(original_forward)
    def forward(self: Fused, *args: Any, **kwargs: Any) -> Any:
        if original.forward is original_forward:
            return fusion.run(self, None, None, *args, **kwargs)
        return original.forward(self, *args, **kwargs)  # which has been patched since

    members = {"forward": forward, "_original_class": original, "_fusion": fusion}
    if hasattr(original, "fuse_projections"):
        members["fuse_projections"] = fuse_projections
    # transformers and accelerate know a model's blocks by the names of their classes.
    return type(original.__name__, (Fused, original), members | {"__module__": original.__module__})


def _empty_module(original: Any) -> nn.Module:
    return object.__new__(_fused_class(original, original.forward, Fusion()))


def is_unobserved(module: nn.Module) -> bool:
    """Whether calling the module does no more than its class's `forward`."""
    return "forward" not in module.__dict__ and has_no_hooks(module)


def has_no_hooks(module: nn.Module) -> bool:
    return not (
        (module._forward_hooks and not all(_is_idle(hook) for hook in module._forward_hooks.values()))
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
    )


def _is_idle(hook: Any) -> bool:
    """transformers leaves its hooks in place after a call with `output_hidden_states`."""
    if getattr(hook, "__name__", "") != "output_capturing_hook":
        return False
    from transformers.utils.output_capturing import _active_collector

    return not _active_collector.get()


def is_bare_linear(layer: Any) -> bool:
    return _has_our_forward(type(layer)) and is_unobserved(layer)


def _has_our_forward(kind: Any) -> bool:
    """A constant to torch.compile, which would otherwise look it up for each layer before each step."""
    return kind.forward is QuantizedLinear.forward


@dataclass(frozen=True)
class Child:
    """A child as it was when a fusion was found that does its work for it."""

    name: str
    kind: Any
    unfused_kind: Any
    forward: Any

    @staticmethod
    def of(module: nn.Module, name: str) -> "Child":
        kind = type(module.get_submodule(name))
        unfused = kind._original_class if issubclass(kind, Fused) else kind
        return Child(name, kind, unfused, unfused.forward)

    def can_be_bypassed(self, module: Any) -> bool:
        child = module._modules.get(self.name)
        return type(child) is self.kind and self.unfused_kind.forward is self.forward and is_unobserved(child)


def is_inference(x: torch.Tensor) -> bool:
    """Whether linear()'s norm, activation and residual, which have no gradient, may stand in for torch's."""
    return not torch.is_grad_enabled() and not torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")


def normalized(x: torch.Tensor, norm: RmsNorm | None) -> torch.Tensor:
    return x if norm is None else rms_norm(x, norm)


def original(
    module: Any, norm: RmsNorm | None, residual: torch.Tensor | None, *args: Any, **kwargs: Any
) -> Any:
    """Fusion.run() by the module's own `forward`. With a norm, the input is the first of `args`."""
    if norm is not None:
        args = (normalized(args[0], norm), *args[1:])
    return with_residual(module._original_class.forward(module, *args, **kwargs), residual)


def fused_linear(
    x: torch.Tensor,
    stored: StoredWeight,
    bias: torch.Tensor | None,
    norm: RmsNorm | None = None,
    activation: Activation | None = None,
    residual: torch.Tensor | None = None,
) -> torch.Tensor:
    """linear() without autograd. The usual case goes straight to the operator, because torch.compile checks
    each attribute that was read before each step of generation."""
    layout, is_cuda, inputs = stored._direct
    buffers = stored._buffers
    data: torch.Tensor = buffers["packed"]  # type: ignore[assignment]
    is_dense = x.is_contiguous() and (residual is None or residual.is_contiguous())
    is_usual = activation is None or (activation.limit is None and not activation.interleaved)
    is_taken = FLOAT_NAMES.get(x.dtype) in inputs
    if not is_taken or data.is_cuda != is_cuda or not is_dense or not is_usual:
        settings = {} if activation is None else activation.keywords()
        return linear(x, stored, bias, norm=norm, residual=residual, **settings)
    flags = _native.AS_ROWS + _native.RESULT_TYPES[x.dtype]
    if activation is not None:
        flags += _native.ACTIVATIONS[activation.act][0]
    gain = (None, 0.0, 0.0) if norm is None else (norm.weight, norm.eps, norm.offset)
    result: torch.Tensor = _native.call(
        _native.linear, x, data, layout, flags, bias, residual, buffers["input_scale"], *gain
    )
    return result


def with_residual(result: Any, residual: torch.Tensor | None) -> Any:
    if residual is None:
        return result
    return (residual + result[0], *result[1:]) if isinstance(result, tuple) else residual + result


def fits(residual: torch.Tensor, x: torch.Tensor, width: int) -> bool:
    """Whether adding `residual` to a result for `x` neither broadcasts nor promotes."""
    return residual.dtype == x.dtype and residual.shape == (*x.shape[:-1], width)
