"""Dequantizing and comparing without any of lowmm's code."""

import ml_dtypes
import numpy as np
import torch

import lowmm

SCALED = [name for name in lowmm.formats() if name not in ("fp32", "bf16", "fp16")]


def block_of(format):
    """Rows and columns; None spans the dimension."""
    fixed = {
        "fp8_group": (1, 128),
        "fp8_block": (128, 128),
        "mxfp8": (1, 32),
        "mxfp4": (1, 32),
        "nvfp4": (1, 16),
    }
    ending = format.rpartition("_")[2]
    return fixed.get(format) or {"tensor": (None, None), "row": (1, None)}.get(ending) or (1, int(ending[1:]))


def as_numbers(tensor, dtype):
    return torch.from_numpy(
        tensor.cpu().contiguous().view(torch.uint8).numpy().view(dtype).astype(np.float64)
    )


def elements(q):
    if q.data.dtype != torch.uint8:
        return q.data.cpu().double()
    codes = torch.stack([q.data & 15, q.data >> 4], -1).flatten(-2)[..., : q.shape[-1]]
    return as_numbers(codes, ml_dtypes.int4 if q.format.startswith("int4") else ml_dtypes.float4_e2m1fn)


def spread(q, blocks):
    for dim, block in zip((-2, -1), block_of(q.format), strict=True):
        blocks = blocks.repeat_interleave(block or q.shape[dim], dim).narrow(dim, 0, q.shape[dim])
    return blocks


def multipliers(q):
    e8m0 = q.scales.dtype == torch.uint8
    scales = as_numbers(q.scales, ml_dtypes.float8_e8m0fnu) if e8m0 else q.scales.cpu().double()
    if q.global_scale is not None:
        scales = scales * q.global_scale.cpu().double()[..., None, None]
    return scales if q.ndim == 5 else spread(q, scales)


def values(q):
    """In FP64, on the CPU."""
    if isinstance(q, torch.Tensor):
        return q.detach().cpu().double()
    if q.scales is None:
        return elements(q)
    result = elements(q) * multipliers(q)
    return result if q.offsets is None else result + spread(q, q.offsets.cpu().double())


def rms_norm(x, norm):
    x = values(x)
    return x / (x.square().mean(-1, keepdim=True) + norm.eps).sqrt() * (values(norm.weight) + norm.offset)


def error(actual, expected):
    """Relative, in the L2 norm."""
    actual, expected = values(actual), values(expected)
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm())


def same_bits(a, b):
    if isinstance(a, lowmm.QuantizedTensor):
        names = [
            name for name in ("data", "scales", "offsets", "global_scale") if getattr(a, name) is not None
        ]
        same_kind = (a.format, a.shape) == (b.format, b.shape)
        return same_kind and all(same_bits(getattr(a, name), getattr(b, name)) for name in names)
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same_bits(a[name], b[name]) for name in a)
    in_bytes = [part.cpu().contiguous().view(-1).view(torch.uint8) for part in (a, b)]
    return a.dtype == b.dtype and a.shape == b.shape and torch.equal(*in_bytes)


def operand(tensor, format):
    plain = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
    return tensor.to(plain[format]) if format in plain else lowmm.quantize(tensor, format)
