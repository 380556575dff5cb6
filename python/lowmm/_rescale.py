"""Multiplying quantized weights by a number, through their scales, so that no element is quantized again."""

import math

import torch

from lowmm._formats import FORMATS
from lowmm._tensor import QuantizedTensor

_E8M0_NAN = 255


def rescaled(plain: QuantizedTensor, factor: float) -> QuantizedTensor:
    """The weights times a positive factor. Raises RuntimeError if their format cannot hold that."""
    spec, parts = FORMATS[plain.format], plain._parts()
    if spec.global_scale:
        parts[-1] = _times(parts[-1], factor)
    elif spec.scale == "e8m0":
        parts[1] = _e8m0_times(parts[1], factor)
    elif spec.scaled:
        parts[1:] = [_times(part, factor) for part in parts[1:]]
    else:
        parts[0] = _times(parts[0], factor)
    return QuantizedTensor._of(plain.format, plain.shape, parts)


def _times(values: torch.Tensor, factor: float) -> torch.Tensor:
    result = values * factor
    if not result.is_meta and (values.isfinite() & ~result.isfinite()).any():
        raise RuntimeError(
            f"a quantized weight cannot be changed by the factor {factor}: {values.dtype} overflows"
        )
    return result


def _e8m0_times(codes: torch.Tensor, factor: float) -> torch.Tensor:
    mantissa, exponent = math.frexp(factor)
    if mantissa != 0.5:
        raise RuntimeError(f"an MX weight cannot be changed by the factor {factor}, only by a power of two")
    shifted = codes.int() + (exponent - 1)
    if not codes.is_meta and ((codes != _E8M0_NAN) & (shifted >= _E8M0_NAN)).any():
        raise RuntimeError(f"a quantized weight cannot be changed by the factor {factor}: E8M0 overflows")
    # A block of zeros already has the smallest scale, 2^-127.
    return torch.where(codes == _E8M0_NAN, codes, shifted.clamp(min=0).to(codes.dtype))
