"""Training in FP8, from 16-bit or FP32 master weights. See docs/train.md."""

from lowmm.training._convert import convert, revert
from lowmm.training._layers import Fp8Layer

__all__ = ["Fp8Layer", "convert", "revert"]
