"""Each call is refused by a message that starts with the argument's name, and the next one works."""

import re

import pytest
import torch

import lowmm
from lowmm import (
    QuantizedTensor,
    RmsNorm,
    cat,
    conv3d,
    gemm,
    grouped_gemm,
    linear,
    moe,
    pack,
    quantize,
    rms_norm,
    stack,
)

# Each takes a [4, 64], a 5-D v, and int64 sizes [2].
CASES = [
    (TypeError, "source", lambda a, v, n: quantize(a.double(), "fp8_row")),
    (TypeError, "source", lambda a, v, n: quantize([[1.0]], "fp8_row")),
    (ValueError, "source", lambda a, v, n: quantize(a[0], "fp8_row")),
    (ValueError, "source", lambda a, v, n: quantize(v, "mxfp4")),
    (ValueError, "format", lambda a, v, n: quantize(a, "int5")),
    (ValueError, "rounding", lambda a, v, n: quantize(a, "mxfp4", rounding="up")),
    (ValueError, "rounding", lambda a, v, n: quantize(a, "fp8_row", rounding="floor")),
    (ValueError, "scale", lambda a, v, n: quantize(a, "fp8_row", scale=a[0])),
    (ValueError, "scale_ub", lambda a, v, n: quantize(a, "fp8_row", scale_ub=-1)),
    (ValueError, "scale", lambda a, v, n: quantize(a, "fp8_row", scale=1e60)),
    (TypeError, "scale_dtype", lambda a, v, n: quantize(a, "fp8_row", scale_dtype=torch.half)),
    (TypeError, "dtype", lambda a, v, n: lowmm.dequantize(quantize(a, "fp8_row"), torch.int8)),
    (TypeError, "source", lambda a, v, n: lowmm.dequantize(None)),
    (TypeError, "data", lambda a, v, n: QuantizedTensor("fp8_row", a.shape, a, a[:, 0])),
    (ValueError, "data", lambda a, v, n: QuantizedTensor("int4_row", a.shape, a.byte(), a[:, 0])),
    (ValueError, "scales", lambda a, v, n: QuantizedTensor("int8_row", a.shape, a.char())),
    (ValueError, "scales", lambda a, v, n: QuantizedTensor("int8_row", a.shape, a.char(), a[0])),
    (
        ValueError,
        "scales",
        lambda a, v, n: QuantizedTensor("int8_row", a.shape, a.char(), a[:, 0].to("meta")),
    ),
    (ValueError, "offsets", lambda a, v, n: QuantizedTensor("int4z_row", (4, 128), a.byte(), a[:, 0])),
    (TypeError, "device", lambda a, v, n: quantize(a, "fp8_row").to(torch.half)),
    (ValueError, "device", lambda a, v, n: quantize(a, "fp8_row").to("gpu")),
    (ValueError, "device", lambda a, v, n: lowmm.from_pretrained("folder", device="auto")),
    (TypeError, "model", lambda a, v, n: lowmm.save({"a": a}, "file")),
    (TypeError, "shape", lambda a, v, n: QuantizedTensor("fp32", 256, a)),
    (TypeError, "shape", lambda a, v, n: QuantizedTensor("fp32", (4, 64.0), a)),
    (TypeError, "index", lambda a, v, n: quantize(a[None], "fp8_row")[:, :2]),
    (TypeError, "start", lambda a, v, n: quantize(a, "fp8_row").narrow(0, 1.5, 2)),
    (TypeError, "sizes", lambda a, v, n: quantize(a, "fp8_row").split(2.0)),
    (TypeError, "chunks", lambda a, v, n: quantize(a, "fp8_row").chunk(2.0)),
    (ValueError, "start", lambda a, v, n: quantize(a, "int4_g64").chunk(2, dim=1)),
    (ValueError, "chunks", lambda a, v, n: quantize(a, "fp8_row").chunk(3)),
    (TypeError, "tensors[1]", lambda a, v, n: cat([quantize(a, "fp8_row"), quantize(a, "int8_row")])),
    (ValueError, "tensors[1]", lambda a, v, n: stack([quantize(a, "fp8_row"), quantize(a[:2], "fp8_row")])),
    (ValueError, "tensors", lambda a, v, n: cat([quantize(a, "nvfp4"), quantize(2 * a, "nvfp4")])),
    (ValueError, "activations", lambda a, v, n: pack(a, "fp9")),
    (TypeError, "a", lambda a, v, n: gemm(a.to(torch.float8_e4m3fn), a)),
    (TypeError, "a", lambda a, v, n: gemm(a.to_sparse(), a, out=a.new_empty(4, 4))),
    (ValueError, "a", lambda a, v, n: gemm(pack(a, "bf16"), a)),
    (ValueError, "w", lambda a, v, n: gemm(a, a.T)),
    (ValueError, "w", lambda a, v, n: gemm(a.view(2, 2, 64), a.view(4, 1, 64))),
    (TypeError, "bias", lambda a, v, n: gemm(a, a, n)),
    (ValueError, "bias", lambda a, v, n: gemm(a, a, a[0])),
    (ValueError, "out", lambda a, v, n: gemm(a, a, out=a)),
    (ValueError, "out", lambda a, v, n: gemm(a, a, out=a[:, :4])),
    (TypeError, "out_dtype", lambda a, v, n: gemm(a, a, out_dtype=torch.double)),
    (ValueError, "accumulate", lambda a, v, n: gemm(a, a, accumulate=True)),
    (ValueError, "max_sms", lambda a, v, n: gemm(a, a, max_sms=-1)),
    (TypeError, "max_sms", lambda a, v, n: gemm(a, a, max_sms=None)),
    (TypeError, "x", lambda a, v, n: linear(a.double(), a)),
    (TypeError, "x", lambda a, v, n: linear(a.to_sparse(), a)),
    (ValueError, "x", lambda a, v, n: linear(quantize(a.view(2, 2, 64), "fp8_tensor"), a)),
    (ValueError, "w", lambda a, v, n: linear(a, a.T)),
    (ValueError, "w", lambda a, v, n: linear(a, a[None])),
    (ValueError, "w", lambda a, v, n: linear(a, a[:3], act="silu_mul")),
    (ValueError, "bias", lambda a, v, n: linear(a, a, a[0])),
    (TypeError, "norm", lambda a, v, n: linear(a, a, norm=a[0])),
    (ValueError, "norm.weight", lambda a, v, n: linear(a, a, norm=RmsNorm(a[:, 0], 1e-5))),
    (ValueError, "norm.eps", lambda a, v, n: linear(a, a, norm=RmsNorm(a[0], -1))),
    (ValueError, "norm", lambda a, v, n: linear(quantize(a, "fp8_row"), a, norm=RmsNorm(a[0], 1e-5))),
    (ValueError, "act", lambda a, v, n: linear(a, a, act="swish")),
    (TypeError, "act", lambda a, v, n: linear(a, a, act=torch.relu)),
    (ValueError, "interleaved", lambda a, v, n: linear(a, a, interleaved=True)),
    (ValueError, "limit", lambda a, v, n: linear(a, a, act="swiglu_oai", limit=-1.0)),
    (TypeError, "alpha", lambda a, v, n: linear(a, a, act="swiglu_oai", alpha="1")),
    (ValueError, "alpha", lambda a, v, n: linear(a, a, act="silu_mul_clamped", alpha=1.702)),
    (ValueError, "limit", lambda a, v, n: linear(a, a, act="silu_mul", limit=7.0)),
    (ValueError, "limit", lambda a, v, n: linear(a, a, limit=1.0)),
    (ValueError, "residual", lambda a, v, n: linear(a, a, residual=a)),
    (ValueError, "residual", lambda a, v, n: linear(a.view(2, 2, 64), a, residual=a[:, :4])),
    (ValueError, "input_scale", lambda a, v, n: linear(a, a, input_scale=1.0)),
    (ValueError, "activations", lambda a, v, n: linear(a, a, activations="fp9")),
    (ValueError, "out", lambda a, v, n: linear(a, a, out=a[:, :4])),
    (ValueError, "out", lambda a, v, n: linear(a, a, residual=(h := a.clone())[:, :4], out=h[:, 1:5])),
    (ValueError, "weight", lambda a, v, n: RmsNorm(a, 1e-5)),
    (TypeError, "eps", lambda a, v, n: RmsNorm(a[0], None)),
    (ValueError, "sum", lambda a, v, n: rms_norm(a, RmsNorm(a[0], 1e-5), sum=a.clone())),
    (TypeError, "sum", lambda a, v, n: rms_norm(a, RmsNorm(a[0], 1e-5), residual=a, sum=a.half())),
    (ValueError, "out", lambda a, v, n: rms_norm(a, RmsNorm(a[0], 1e-5), "fp8_row", out=a)),
    (ValueError, "x", lambda a, v, n: rms_norm(a[0], RmsNorm(a[0], 1e-5), "fp8_row")),
    (ValueError, "a", lambda a, v, n: grouped_gemm("a", a.view(2, 2, 64), m_sizes=n)),
    (ValueError, "m_sizes, offsets, masked_m, group_ids, k_sizes", lambda a, v, n: grouped_gemm(a, a[None])),
    (TypeError, "m_sizes", lambda a, v, n: grouped_gemm(a, a.view(2, 2, 64), m_sizes=n.float())),
    (ValueError, "group_ids", lambda a, v, n: grouped_gemm(a, a.view(2, 2, 64), group_ids=n)),
    (ValueError, "w", lambda a, v, n: grouped_gemm(a, a, m_sizes=n)),
    (ValueError, "topk_ids", lambda a, v, n: moe(a, n[None], a[:1, :2], a[None], a.T[None, :, :2])),
    (ValueError, "down", lambda a, v, n: moe(a[:1], n[None], a[:1, :2], a[None], a.T[None])),
    (ValueError, "limit", lambda a, v, n: moe(a[:1], n[None], a[:1, :2], a[None], a.T[None], limit=1.0)),
    (TypeError, "topk_weights", lambda a, v, n: moe(a, a, 2, a[None], a.T[None])),
    (ValueError, "filter", lambda a, v, n: conv3d(v, v[:, :1])),
    (ValueError, "filter", lambda a, v, n: conv3d(v, v, dilation=2)),
    (ValueError, "stride", lambda a, v, n: conv3d(v, v, stride=0)),
    (TypeError, "stride", lambda a, v, n: conv3d(v, v, stride=1.0)),
    (TypeError, "fp4_block_size", lambda a, v, n: conv3d(v, v, fp4_block_size=16.0, act_amax=1.0)),
    (ValueError, "padding", lambda a, v, n: conv3d(v, v, padding=(1, 1))),
    (ValueError, "groups", lambda a, v, n: conv3d(v, v, groups=2)),
    (ValueError, "act_amax", lambda a, v, n: conv3d(v, v, fp4_block_size=16)),
    (ValueError, "fp4_block_size", lambda a, v, n: conv3d(v, v, fp4_block_size=2**32 + 16, act_amax=1.0)),
]


@pytest.mark.parametrize(("kind", "argument", "call"), CASES, ids=[case[1][:12] for case in CASES])
def test_refused_by_name(device, kind, argument, call):
    a = torch.ones(4, 64, device=device)
    with pytest.raises(kind, match=f"^{re.escape(argument)}: "):
        call(a, torch.ones(2, 2, 2, 2, 2, device=device), torch.ones(2, dtype=torch.int64, device=device))
    assert gemm(a, a).eq(64).all()


def test_messages_say_what_would_do():
    a = torch.ones(4, 4)
    for message, call in (
        ("^w: has the type int, .*a PackedTensor, or a quantized layer's", lambda: linear(a, 3)),
        ("^w: .*a QuantizedTensor or a PackedTensor$", lambda: gemm(a, 3)),
        ("^x: .*or a QuantizedTensor$", lambda: linear(3, a)),
        ("^out: overlaps x .*pass another tensor", lambda: linear(a, a.clone(), out=a)),
        (r"^bias: .*must be \[N\], with N = 4$", lambda: linear(a, a, a[0, :3])),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_two_devices(gpu):
    a = torch.ones(4, 64)
    with pytest.raises(ValueError, match=r"^w: is on cpu"):
        gemm(a.to(gpu), a)
    packed = pack(a, "fp32")
    packed.data = packed.data.to(gpu)
    with pytest.raises(ValueError, match=r"^w: was packed for another kind of device"):
        gemm(a.to(gpu), packed)


def test_meta_beside_real_tensors():
    with pytest.raises(ValueError, match="on cpu and meta"):
        gemm(torch.ones(4, 64), torch.ones(4, 64, device="meta"))


def test_a_build_for_the_cpu_says_how_to_get_the_other():
    if "this build" not in lowmm.why_unavailable("cuda"):
        pytest.skip("this build has CUDA")
    assert "LOWMM_CUDA=ON pip install" in lowmm.why_unavailable("cuda")
    if torch.cuda.is_available():
        with pytest.raises(ValueError, match=r"^source: is on cuda:0.*LOWMM_CUDA=ON pip install"):
            quantize(torch.ones(4, 64, device="cuda"), "fp8_row")
