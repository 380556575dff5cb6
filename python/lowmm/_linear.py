"""A model's linear layer with the work around it, in one call."""

from typing import TYPE_CHECKING, Any

import torch

from lowmm import _checks, _native
from lowmm._activation import ALPHA, LIMIT, activated, activation, require_taken
from lowmm._formats import find_format
from lowmm._gemm import Gradient, flags
from lowmm._gradient import for_inference, for_inference_out, has_gradient
from lowmm._norm import RmsNorm, norm_arguments
from lowmm._packed import Operand, PackedTensor, input_operand, operand
from lowmm._rows import input_rows, output_rows, quantized_rows
from lowmm._tensor import QuantizedTensor

if TYPE_CHECKING:
    from lowmm.nn import StoredWeight

_WEIGHTS = "a QuantizedTensor, a PackedTensor, or a quantized layer's `weight` or `quantized`"
_NO_NORM = (None, 0.0, 0.0)
_NO_ACTIVATION = (0, 1)


def linear(
    x: torch.Tensor | QuantizedTensor,
    w: "Operand | StoredWeight",
    bias: torch.Tensor | None = None,
    *,
    norm: RmsNorm | None = None,
    act: str | None = None,
    residual: torch.Tensor | None = None,
    input_scale: torch.Tensor | float | None = None,
    activations: str | None = None,
    interleaved: bool = False,
    alpha: float | None = None,
    limit: float | None = None,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    fast_accum: bool = False,
    tf32: bool = False,
    max_sms: int = 0,
) -> torch.Tensor:
    """residual + act(quantize(norm(x)) @ w.T + bias), for `x` [..., K] and `w` [N, K], rounded once.

    Args:
        w: with a quantized layer's `quantized` or `weight`, `x` is treated as that layer treats its input.
        act: silu, gelu, gelu_tanh or relu2; or one of the gated silu_mul, gelu_mul, gelu_tanh_mul,
            silu_mul_clamped and swiglu_oai, which give N / 2 columns.
        residual: of the result's shape. It may be `out`, or `x`.
        input_scale: a calibrated scale for `x`, or global scale for nvfp4, which replaces the search.
        activations: the format that `x` takes. By default the scaled one that `w` is packed for, if any.
        interleaved: gate and up rows of `w` alternate; otherwise all gate rows lead.
        alpha, limit: the settings of swiglu_oai, by default 1.702 and 7. silu_mul_clamped takes `limit`.
        out, out_dtype, fast_accum, tf32, max_sms: as for gemm().
    """
    x_parts, x_layout = input_operand(x, "x")
    # lowmm.nn imports this module, so its weights are known by an attribute and not by their classes.
    stored: StoredWeight | None = None if type(w) is PackedTensor else getattr(w, "_stored_weight", None)
    if torch.is_grad_enabled() and out is None:
        frozen = w if stored is None else stored
        if has_gradient((x, bias, residual, getattr(norm, "weight", None)), (frozen, input_scale)):
            gemm: dict[str, Any] = {
                "input_scale": input_scale,
                "activations": activations,
                "out_dtype": out_dtype,
            }
            gemm |= {"fast_accum": fast_accum, "tf32": tf32, "max_sms": max_sms}
            return _with_gradient(x, frozen, bias, norm, residual, (act, interleaved, alpha, limit), gemm)
    if stored is not None:
        w = stored.operand()
    w_parts, w_layout = operand(w, "w", _WEIGHTS)
    x_shape, w_shape = x.shape, w.shape
    if len(w_shape) != 2 or not x_shape or x_shape[-1] != w_shape[1]:
        raise ValueError(
            f"w: has the shape {list(w_shape)}, but x has {list(x_shape)}, and they must be [N, K] "
            "and [..., K]"
        )
    if stored is not None:
        if out is None and out_dtype is None and isinstance(x, torch.Tensor):
            out_dtype = x.dtype
        x, norm, input_scale, activations = stored.prologue(x, norm, input_scale, activations)
        tf32 = tf32 or stored.tf32
    default_act = alpha is None and limit is None
    options, rows_per_output = _NO_ACTIVATION if act is None else _activation(act, w_shape[0])
    if not default_act:
        require_taken(act, alpha, limit)
    if interleaved or fast_accum or tf32:
        options += flags(False, fast_accum, tf32) + (_native.INTERLEAVED if interleaved else 0)
    if bias is not None:
        _checks.tensor(bias, "bias")
    gain, eps, offset = _NO_NORM if norm is None else norm_arguments(norm)
    scale = None if input_scale is None else _checks.scale(input_scale, "input_scale", x_parts[0])
    n = w_shape[0] // rows_per_output
    added = None
    if residual is not None:
        added = input_rows(_checks.shaped(residual, "residual", (*x_shape[:-1], n)))

    if isinstance(x, torch.Tensor):
        rows = x if len(x_shape) == 2 else input_rows(x)
        x_parts[0] = rows
        options += _native.AS_ROWS
        usual = len(w_parts) == 1 and activations is None and default_act and max_sms == 0
    else:
        x_parts, usual = quantized_rows(x)._parts(), False

    if usual and out is None:
        dtype = rows.dtype if out_dtype is None else _checks.float_dtype(out_dtype, "out_dtype")
        options += _native.RESULT_TYPES[dtype]
        result: torch.Tensor = _native.call(
            _native.linear, rows, w_parts[0], w_layout, options, bias, added, scale, gain, eps, offset
        )
        if rows is not x:
            result = result.view(*x_shape[:-1], n)
        return for_inference(result, x, w, bias, residual, input_scale, gain, weights=(w,))

    result = _checks.output(out, out_dtype, False, (*x_shape[:-1], n), x_parts[0])
    target = output_rows(result)
    steps = (options, bias, added, scale, gain, eps, offset)
    if usual:
        _native.call(_native.linear_out, rows, w_parts[0], w_layout, *steps, target)
    else:
        format = "" if activations is None else find_format(activations, "activations").name
        gate = (ALPHA if alpha is None else alpha, LIMIT if limit is None else limit)
        settings = (*steps, format, *gate, max_sms)
        _native.call(_native.linear_general, x_parts, x_layout, w_parts, w_layout, target, *settings)
    if target is not result:
        result.copy_(target)
    inputs = (x, w, bias, residual, input_scale, gain)
    if out is not None:
        return for_inference_out(out, False, *inputs)
    return for_inference(result, *inputs, weights=(w,))


def _with_gradient(
    x: torch.Tensor | QuantizedTensor,
    w: Any,
    bias: torch.Tensor | None,
    norm: RmsNorm | None,
    residual: torch.Tensor | None,
    settings: tuple[str | None, bool, float | None, float | None],
    options: dict[str, Any],
) -> torch.Tensor:
    """torch applies any activation, whose derivative needs the GEMM's result, and differentiates the norm."""
    act, interleaved, alpha, limit = settings
    require_taken(act, alpha, limit)
    is_plain = act is None or act == "none"
    added = residual if is_plain else None
    with torch.no_grad():
        result: torch.Tensor = linear(
            x, w, bias, norm=norm, residual=added, interleaved=interleaved and is_plain, **options
        )
    if norm is not None and isinstance(x, torch.Tensor):
        gain = (norm.weight + norm.offset if norm.offset else norm.weight).to(x.dtype)
        x = torch.nn.functional.rms_norm(x, gain.shape, gain, norm.eps).to(x.dtype)
    if added is x:
        added = added.view_as(added)  # torch.compile refuses a tensor that a Function takes twice
    tf32 = options["tf32"] or getattr(w, "tf32", False)
    result = Gradient.apply(result, x, bias, added, w, tf32, options["max_sms"])  # type: ignore[no-untyped-call]
    if act is None or is_plain:
        return result
    _activation(act, result.shape[-1])
    inner = activated(result, act, interleaved, alpha, limit)
    if residual is not None:
        inner = inner + _checks.shaped(residual, "residual", tuple(inner.shape))
    return inner.to(result.dtype)


def _activation(act: str, n: int) -> tuple[int, int]:
    """The entry of _native.ACTIVATIONS, for weights of `n` rows."""
    entry = activation(act)
    if n % entry[1]:
        raise ValueError(f"w: has {n} rows, but {act} needs a gate and an up row for each output")
    return entry
