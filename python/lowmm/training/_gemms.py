"""A projection's forward pass, dgrad and wgrad in FP8, for one matrix of weights or for experts.

The forward pass keeps the input's transpose, in FP8. The weights are quantized anew for dgrad: a kept copy
would hold a byte for each parameter of the model, which FSDP could not shard.

Each pass is one operator, which torch.compile leaves whole. The same function traces it.
"""

from typing import Any, NamedTuple

import torch

from lowmm import _native
from lowmm._convert import quantize
from lowmm._gemm import gemm
from lowmm._grouped import grouped_gemm, sums_of_groups
from lowmm._tensor import QuantizedTensor
from lowmm._transposed import GROUP_MULTIPLE, quantize_transposed


class Recipe(NamedTuple):
    activations: str
    weights: str
    gradients: str


RECIPES = {
    "fp8_tensor": Recipe("fp8_tensor", "fp8_tensor", "e5m2_tensor"),
    "fp8_row": Recipe("fp8_row", "fp8_row", "fp8_row"),
    "fp8_group:fp8_block": Recipe("fp8_group", "fp8_block", "fp8_group"),
}


def project(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    recipe: str,
    fast_accum: bool,
    sizes: torch.Tensor | None = None,
) -> torch.Tensor:
    """x @ weight.T + bias, for `x` [M, K]. With `sizes`, the experts' rows, `weight` is [E, N, K]."""
    device = "cuda" if x.is_cuda else "cpu"
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    for_wgrad = torch.is_grad_enabled() and weight.requires_grad
    return _Projection.apply(x, weight, bias, sizes, recipe, dtype, fast_accum, for_wgrad)  # type: ignore[no-any-return, no-untyped-call]


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        sizes: torch.Tensor | None,
        recipe: str,
        dtype: torch.dtype,
        fast_accum: bool,
        for_wgrad: bool,
    ) -> Any:
        arguments = (x, weight, bias, sizes, recipe, dtype, fast_accum, for_wgrad)
        result, *x_transposed = _native.call(torch.ops.lowmm.fp8_forward.default, *arguments)
        ctx.save_for_backward(weight, sizes, *x_transposed)
        ctx.recipe, ctx.x_dtype = recipe, x.dtype
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        weight, sizes, *x_transposed = ctx.saved_tensors
        by_x = by_weight = by_bias = None
        if ctx.needs_input_grad[0] or x_transposed:
            x_dtype = ctx.x_dtype if ctx.needs_input_grad[0] else None
            arguments = (gradient, weight, x_transposed, sizes, ctx.recipe, x_dtype)
            results = _native.call(torch.ops.lowmm.fp8_backward.default, *arguments)
            by_x, by_weight = results[0] if x_dtype else None, results[-1] if x_transposed else None
        if ctx.needs_input_grad[2] and sizes is None:
            by_bias = gradient.sum(0, dtype=torch.float32)
        elif ctx.needs_input_grad[2]:
            by_bias = sums_of_groups(gradient, "m_sizes", sizes, weight.shape[0])
        return by_x, by_weight, by_bias, None, None, None, None, None


def _is_transposed(matrix: torch.Tensor) -> bool:
    return matrix.stride(-1) != 1 and matrix.stride(-2) == 1


def _quantized(matrix: torch.Tensor, format: str) -> QuantizedTensor:
    if _is_transposed(matrix):
        return quantize_transposed(matrix.mT, None, format)[1]
    return quantize(matrix, format)


def _wgrad_format(format: str, sizes: torch.Tensor | None) -> str:
    """In every recipe, experts take scales for 128 tokens, so that no scale spans two experts."""
    return format if sizes is None else "fp8_group"


def _multiplied(
    a: QuantizedTensor,
    w: QuantizedTensor,
    bias: torch.Tensor | None,
    sizes: torch.Tensor | None,
    **options: Any,
) -> torch.Tensor:
    return (
        gemm(a, w, bias, **options) if sizes is None else grouped_gemm(a, w, bias, m_sizes=sizes, **options)
    )


def _forward(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    sizes: torch.Tensor | None,
    recipe: str,
    dtype: torch.dtype,
    fast_accum: bool,
    for_wgrad: bool,
) -> list[torch.Tensor]:
    """The result, and then, for wgrad, the parts of the input's transpose."""
    format, kept = RECIPES[recipe].activations, []
    if for_wgrad:
        rows, columns = quantize_transposed(x, format, _wgrad_format(format, sizes), group_sizes=sizes)
        kept = columns._parts()
    else:
        rows = quantize(x, format)
    w = _quantized(weight, RECIPES[recipe].weights)
    return [_multiplied(rows, w, bias, sizes, out_dtype=dtype, fast_accum=fast_accum), *kept]


def _backward(
    gradient: torch.Tensor,
    weight: torch.Tensor,
    x_transposed: list[torch.Tensor],
    sizes: torch.Tensor | None,
    recipe: str,
    x_dtype: torch.dtype | None,
) -> list[torch.Tensor]:
    """The input's gradient if it has a dtype, and then the weights' if the input was kept."""
    formats, results = RECIPES[recipe], []
    if x_transposed:
        format = None if x_dtype is None else formats.gradients
        other = _wgrad_format(formats.gradients, sizes)
        rows, columns = quantize_transposed(gradient, format, other, group_sizes=sizes)
    else:
        rows = quantize(gradient, formats.gradients)
    if rows is not None:
        results.append(
            _multiplied(rows, _quantized(weight.mT, formats.weights), None, sizes, out_dtype=x_dtype)
        )
    if x_transposed:
        x = QuantizedTensor._of(
            _wgrad_format(formats.activations, sizes), x_transposed[0].shape, x_transposed
        )
        if _is_transposed(weight):  # the gradient takes its parameter's layout
            results.append(_wgrad(x, columns, sizes, weight.dtype).mT)
        else:
            results.append(_wgrad(columns, x, sizes, weight.dtype))
    return results


def _wgrad(
    a: QuantizedTensor, w: QuantizedTensor, sizes: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    if sizes is None:
        return gemm(a, w, out_dtype=dtype)
    return grouped_gemm(a, w, k_sizes=(sizes + GROUP_MULTIPLE - 1) & -GROUP_MULTIPLE, out_dtype=dtype)


_library = torch.library.Library("lowmm", "FRAGMENT")
for _name, _function in (("fp8_forward", _forward), ("fp8_backward", _backward)):
    _library.define(_name + torch.library.infer_schema(_function, mutates_args=()))
    _library.impl(_name, _function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lowmm::{_name}", _function, lib=_library)
