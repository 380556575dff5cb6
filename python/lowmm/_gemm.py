"""Dense GEMM."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from lowmm import _checks, _native
from lowmm._convert import dequantize
from lowmm._formats import CONV_RANK
from lowmm._gradient import as_output, for_inference, for_inference_out, has_gradient, is_constant
from lowmm._packed import Operand, PackedTensor, input_operand, operand
from lowmm._tensor import QuantizedTensor


def flags(accumulate: bool, fast_accum: bool, tf32: bool) -> int:
    """The options of a GEMM, as the operators take them."""
    return (1 if accumulate else 0) + (2 if fast_accum else 0) + (4 if tf32 else 0)


def gemm(
    a: torch.Tensor | QuantizedTensor,
    w: Operand,
    bias: torch.Tensor | None = None,
    *,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    fast_accum: bool = False,
    tf32: bool = False,
    max_sms: int = 0,
) -> torch.Tensor:
    """a @ w.T (+ bias), for `a` [..., M, K] and `w` [N, K] or [..., N, K] in any two formats.

    Args:
        bias: [N], or [B, N] for a batch.
        out: where to write the result.
        out_dtype: float32, bfloat16 or float16. By default that of `a`, or bfloat16 if `a` is quantized.
        accumulate: add to what `out` holds.
        fast_accum: let the FP8 accumulator stay in the tensor core, which keeps fewer bits.
        tf32: let FP32 operands be rounded to TF32.
        max_sms: a cap on the SMs used, which leaves room for communication.
    """
    a_parts, a_layout = input_operand(a, "a")
    w_parts, w_layout = operand(w, "w")
    a_shape, w_shape = a.shape, w.shape
    if len(w_shape) < 2 or not a_shape or a_shape[-1] != w_shape[-1]:
        raise ValueError(
            f"w: has the shape {list(w_shape)}, but a has {list(a_shape)}, and they must be [..., N, K] "
            "and [..., K]"
        )
    if bias is not None:
        _checks.tensor(bias, "bias")
    shape = (*a_shape[:-1], w_shape[0]) if len(w_shape) == 2 else _batched_shape(a_shape, w_shape)
    result = target = _checks.output(out, out_dtype, accumulate, shape, a_parts[0])

    staged = False
    options = flags(accumulate, fast_accum, tf32)
    one_bias = bias is None or bias.dim() == 1
    if len(w_shape) == 2 and one_bias and out is None and isinstance(a, torch.Tensor) and a.is_contiguous():
        options += _native.AS_ROWS  # the bindings flatten `a` and `out`, which saves two views
    elif not 2 <= len(a_shape) <= len(w_shape) <= 3:  # the library takes those as they are
        left, right = _as_matrices(a, w, shape, one_bias)
        a_parts, w_parts = operand(left, "a")[0], operand(right, "w")[0]
        out_shape = (left.shape[-2], shape[-1])
        if left.ndim == 3 or right.ndim == 3:
            out_shape = (math.prod(shape[: len(shape) - min(len(a_shape), 2)]), *out_shape)  # type: ignore[assignment]
        staged = out is not None and out_shape != shape and not out.is_contiguous()
        target = (result.contiguous() if staged else result).view(out_shape)

    _native.call(_native.gemm, a_parts, a_layout, w_parts, w_layout, target, bias, options, max_sms)
    if staged:
        result.copy_(target.view(shape))
    if out is not None:
        return for_inference_out(out, accumulate, a, w, bias)
    return with_gradient(result, a, w, bias, tf32, max_sms)


def with_gradient(
    result: torch.Tensor, a: object, w: Operand, bias: torch.Tensor | None, tf32: bool, max_sms: int
) -> torch.Tensor:
    """A GEMM's new result, tied to its inputs."""
    if is_constant(a, w, bias):
        return result
    if has_gradient((a, bias), (w,)):
        return Gradient.apply(result, a, bias, None, w, tf32, max_sms)  # type: ignore[no-any-return, no-untyped-call]
    return for_inference(result, a, w, bias, weights=(w,))


def keep_weights(ctx: Any, w: object, *others: torch.Tensor) -> None:
    """Keeps frozen weights for the backward pass as they are, with no copy."""
    if torch.compiler.is_compiling() and isinstance(w, QuantizedTensor | PackedTensor):
        # torch.compile cannot carry traced sizes into a backward pass inside an object.
        w = PackedTensor(w.data, w._packing) if isinstance(w, PackedTensor) else w._map(lambda part: part)
        w.shape = tuple([operator.index(size) for size in w.shape])
    is_plain = isinstance(w, torch.Tensor)
    ctx.w = None if is_plain else w
    ctx.save_for_backward(w if is_plain else None, *others)


def kept_values(ctx: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Those weights dequantized. A layer's StoredWeight knows its act-order, and where its bytes are."""
    w = ctx.saved_tensors[0] if ctx.w is None else ctx.w
    return w.values(dtype).to(device) if isinstance(w, torch.nn.Module) else dequantize(w, dtype)  # type: ignore[operator]


class Gradient(torch.autograd.Function):
    """Of residual + a @ w.T + bias, which is given. It passes straight through any rounding of `a`."""

    @staticmethod
    def forward(
        ctx: Any, result: torch.Tensor, a: Any, bias: Any, residual: Any, w: Any, tf32: bool, max_sms: int
    ) -> torch.Tensor:
        keep_weights(ctx, w)
        ctx.is_vector, ctx.dtype = a.ndim == 1, a.dtype if isinstance(a, torch.Tensor) else None
        ctx.tf32, ctx.max_sms = tf32, max_sms
        return as_output(ctx, result)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        by_a = by_bias = None  # autograd sums each over the dimensions that its input broadcasts
        rows = gradient.unsqueeze(-2) if ctx.is_vector else gradient
        if ctx.needs_input_grad[1]:
            transposed = kept_values(ctx, ctx.dtype, gradient.device).mT
            by_a = gemm(rows.to(ctx.dtype).contiguous(), transposed, tf32=ctx.tf32, max_sms=ctx.max_sms)
        if ctx.needs_input_grad[2]:
            by_bias = rows.sum(-2, dtype=torch.float32)[None].flatten(0, -2)
        return None, by_a, by_bias, gradient if ctx.needs_input_grad[3] else None, None, None, None


def _batched_shape(a_shape: Sequence[int], w_shape: Sequence[int]) -> tuple[int, ...]:
    if len(w_shape) == 3 and (len(a_shape) == 2 or (len(a_shape) == 3 and a_shape[0] == w_shape[0])):
        return w_shape[0], a_shape[-2], w_shape[1]
    rank = max(len(a_shape), len(w_shape)) - 2
    a_batch, w_batch = (((1,) * rank + tuple(shape[:-2]))[-rank:] for shape in (a_shape, w_shape))
    if any(i != j and 1 not in (i, j) for i, j in zip(a_batch, w_batch, strict=True)):
        raise ValueError(
            f"w: has the shape {list(w_shape)}, but a has {list(a_shape)}, and their batch dimensions "
            "must be equal or 1"
        )
    batch = [j if i == 1 else i for i, j in zip(a_batch, w_batch, strict=True)]
    return (*batch, *a_shape[-2:-1], w_shape[-2])


def _as_matrices(a: Operand, w: Operand, shape: tuple[int, ...], one_bias: bool) -> tuple[Operand, Operand]:
    """The operands with at most one batch dimension, and with none if one GEMM can take all rows of `a`."""
    if w.ndim == 2 and (one_bias or a.ndim == 1) and not isinstance(a, PackedTensor):
        rows = (
            a.reshape(math.prod(a.shape[:-1]), a.shape[-1]) if isinstance(a, torch.Tensor) else a._as_rows()
        )
        if rows is not None:
            return rows, w
    if isinstance(a, torch.Tensor) and a.ndim == 1:
        return a[None], _as_batch(w, "w", shape[:-1])
    return _as_batch(a, "a", shape[:-2]), _as_batch(w, "w", shape[:-2])


def _as_batch(value: Operand, name: str, batch: tuple[int, ...]) -> Operand:
    if isinstance(value, QuantizedTensor) and value.ndim == CONV_RANK:
        raise ValueError(f"{name}: has the shape {list(value.shape)}, which is quantized for conv3d")
    if value.ndim == 2 or len(batch) < 2:
        return value
    if isinstance(value, PackedTensor):
        raise ValueError(
            f"{name}: is a packed batch, which cannot be repeated for the batch shape {list(batch)}"
        )

    def spread(part: torch.Tensor) -> torch.Tensor:
        return part.expand(*batch, *part.shape[value.ndim - 2 :]).flatten(0, len(batch) - 1)

    if isinstance(value, torch.Tensor):
        return spread(value)
    shape = (math.prod(batch), *value.shape[-2:])
    return QuantizedTensor._of(value.format, shape, [spread(part) for part in value._parts()])
