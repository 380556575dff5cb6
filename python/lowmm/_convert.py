"""From plain tensors to the formats and back."""

from typing import Literal

import torch

from lowmm import _checks, _native
from lowmm._formats import CONV_RANK, DTYPES, INDICES, Format, find_format, plain_layout
from lowmm._gradient import for_inference, history
from lowmm._packed import Operand, PackedTensor, operand
from lowmm._tensor import QuantizedTensor, check_shape, empty_parts

Rounding = Literal["rceil", "floor", "ceil", "even"]
Int4Rule = Literal["amax_over_7", "amax_over_8"]

# In the order of the library's enumerators.
_ROUNDINGS = ("rceil", "floor", "ceil", "even")
_INT4_RULES = ("amax_over_7", "amax_over_8")


def quantize(
    source: torch.Tensor,
    format: str,
    *,
    scale_ub: torch.Tensor | float | None = None,
    scale: torch.Tensor | float | None = None,
    global_scale: torch.Tensor | float | None = None,
    rounding: Rounding = "rceil",
    scale_dtype: torch.dtype | None = None,
    int4_rule: Int4Rule = "amax_over_7",
) -> QuantizedTensor:
    """Quantizes [..., rows, K] in blocks along K, or a convolution's 5-D tensor.

    Args:
        scale_ub: a cap on each block's amax.
        scale: calibrated scales, which replace the search: one value, or one for each block.
        global_scale: nvfp4's, if it is calibrated.
        rounding: how an MX block's exponent follows from its amax.
        scale_dtype: the type of INT4 scales and offsets; by default the source's.
        int4_rule: the scale of INT4 without offsets.
    """
    spec = find_format(format)
    source = _checks.tensor(source, "source")
    shape = check_shape(spec, source.shape, "source")
    scale_dtype = _scale_dtype(spec, source, scale_dtype)
    options = (
        _checks.scale(scale_ub, "scale_ub", source),
        _checks.scale(scale, "scale", source),
        _checks.scale(global_scale, "global_scale", source),
        _choice(rounding, "rounding", _ROUNDINGS),
        _choice(int4_rule, "int4_rule", _INT4_RULES),
    )
    layout = plain_layout(spec, shape[-1])
    parts = empty_parts(spec, shape, source, scale_dtype, scale_dtype)
    if len(shape) == CONV_RANK:
        if not spec.scaled:
            raise ValueError(f"format: is {format}, but 5-D tensors take fp8_tensor or fp8_row; to() casts")
        parts[0] = parts[0].view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)  # conv3d reads NDHWC fastest
    result = QuantizedTensor._of(format, shape, parts, history(source, scale_ub, scale, global_scale))
    if source.numel() == 0:  # the library writes nothing then, not even the scale of a row with no elements
        for part in parts[1:]:
            part.zero_()
    if len(shape) == 4:
        source, parts = source.flatten(0, 1), result._as_batch()._parts()
        scale_ub, scale, global_scale = options[:3]
        scale = scale.flatten(0, 1) if scale is not None and scale.dim() == 4 else scale
        options = (scale_ub, scale, None if global_scale is None else global_scale.flatten(), *options[3:])
    _native.call(_native.quantize, source, parts, layout, *options)
    return result


def dequantize(source: Operand, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """The values of a quantized or packed tensor, rounded once to `dtype`."""
    _checks.float_dtype(dtype, "dtype")
    if isinstance(source, torch.Tensor):
        return _checks.tensor(source, "source").to(dtype)
    if isinstance(source, PackedTensor) and source.ndim == CONV_RANK:
        source = source.unpack()
    if isinstance(source, QuantizedTensor) and source.ndim == CONV_RANK:
        if source.scales is None:
            return for_inference(source.data.to(dtype, copy=True), source)
        return for_inference((source.data.float() * source.scales).to(dtype), source)
    matrices = source._as_batch() if isinstance(source, QuantizedTensor) else source
    parts, layout = operand(matrices, "source")
    out = parts[0].new_empty(source.shape, dtype=dtype)
    _native.call(_native.dequantize, parts, layout, out if matrices is source else out.view(matrices.shape))
    return for_inference(out, source)


def dequantize_rows(source: Operand, rows: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """dequantize(source, dtype)[rows], for a matrix, with no other row read.

    A row outside the matrix raises ValueError on the CPU, and is all NaN on a GPU.
    """
    _checks.float_dtype(dtype, "dtype")
    parts, layout = operand(source, "source")
    _checks.rank(tuple(source.shape), "source", (2,), "[N, K]")
    ids = _checks.tensor(rows, "rows", INDICES).reshape(-1)
    out = parts[0].new_empty((ids.shape[0], source.shape[1]), dtype=dtype)
    _native.call(_native.dequantize_rows, parts, layout, ids, out)
    return for_inference(out.view(*rows.shape, source.shape[1]), source)


def _scale_dtype(spec: Format, source: torch.Tensor, chosen: torch.dtype | None) -> torch.dtype | None:
    if spec.element == "int4":
        return source.dtype if chosen is None else _checks.float_dtype(chosen, "scale_dtype")
    usual = DTYPES[spec.scale] if spec.scaled else None
    if chosen is not None and chosen != usual:
        raise TypeError(f"scale_dtype: is {chosen}, but only INT4 has a choice, and {spec.name} has {usual}")
    return usual


def _choice(value: str, name: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise ValueError(f"{name}: is {value!r}, but must be one of {', '.join(choices)}")
    return choices.index(value)
