"""quantize, dequantize, pack, and QuantizedTensor's own methods."""

import copy

import ml_dtypes
import numpy as np
import oracle
import pytest
import torch
from oracle import SCALED, same_bits, values

import lowmm


@pytest.mark.parametrize("format", SCALED)
@pytest.mark.parametrize("shape", [(130, 161), (2, 3, 5, 64)])
def test_values_follow_from_the_parts(device, format, shape):
    source = torch.randn(shape, device=device)
    q = lowmm.quantize(source, format)
    assert (q.format, q.shape, q.device) == (format, shape, device)
    torch.testing.assert_close(lowmm.dequantize(q).cpu().double(), values(q), rtol=2e-7, atol=2e-7)
    assert oracle.error(q, source) < (0.16 if "4" in format else 0.07)
    assert same_bits(q, lowmm.quantize(source.cpu(), format))
    parts = {"offsets": q.offsets, "global_scale": q.global_scale}
    assert same_bits(q, lowmm.QuantizedTensor(format, shape, q.data, q.scales, **parts))


@pytest.mark.parametrize(
    ("format", "dtype"), [("fp8_row", torch.float8_e4m3fn), ("e5m2_row", torch.float8_e5m2)]
)
def test_fp8_is_torchs_cast(device, format, dtype):
    source = torch.randn(64, 256)
    amax = source.abs().amax(1, keepdim=True)
    ratio = torch.full_like(amax, torch.finfo(dtype).max) / amax
    q = lowmm.quantize(source.to(device), format)
    assert same_bits(q.data, (source * ratio).to(dtype))
    assert same_bits(q.scales, 1 / ratio)


@pytest.mark.parametrize(
    ("format", "dtype"), [("mxfp4", ml_dtypes.float4_e2m1fn), ("mxfp8", ml_dtypes.float8_e4m3fn)]
)
def test_microscaled_elements_are_ml_dtypes_casts(device, format, dtype):
    source = torch.randn(64, 256).bfloat16()  # coarse enough for ties
    q = lowmm.quantize(source.to(device), format)
    expected = (source.double() / oracle.multipliers(q)).numpy().astype(dtype).astype(np.float64)
    assert torch.equal(oracle.elements(q), torch.from_numpy(expected))


def test_options_reach_the_quantizer(device):
    x = torch.full((1, 32), 500.0, device=device)
    assert lowmm.dequantize(lowmm.quantize(x, "mxfp8", rounding="floor"))[0, 0] == 448
    assert lowmm.dequantize(lowmm.quantize(x, "mxfp8"))[0, 0] == 512
    assert lowmm.quantize(x, "fp8_row", scale_ub=224).scales == 0.5
    assert lowmm.quantize(x, "int8_tensor", scale=torch.tensor(5.0, device=device)).data[0, 0] == 100
    assert lowmm.quantize(x, "nvfp4", global_scale=2).global_scale == 2
    scales = lowmm.quantize(x, "int4_g32", int4_rule="amax_over_8", scale_dtype=torch.float16).scales
    assert scales.dtype == torch.float16 and scales == 62.5


@pytest.mark.parametrize("format", ["fp8_row", "int4z_g32", "nvfp4"])
def test_strides_do_not_matter(device, format):
    for source in (
        torch.randn(70, 9).T,
        torch.randn(9, 140)[:, ::2],
        torch.randn(3, 2, 70, 4).permute(1, 0, 3, 2),
    ):
        source = source.to(device)
        assert same_bits(lowmm.quantize(source, format), lowmm.quantize(source.contiguous(), format))


@pytest.mark.parametrize("format", lowmm.formats())
def test_packing_and_moving_change_no_bit(device, format):
    for shape in [(130, 161), (3, 20, 64)]:
        q = lowmm.quantize(torch.randn(shape).bfloat16(), format)
        packed = lowmm.pack(q, "bf16").to(device)
        assert (packed.format, packed.shape, packed.device) == (format, shape, device)
        for again in (packed, copy.deepcopy(packed), packed.to("cpu")):
            assert same_bits(again.unpack(), q)
        assert same_bits(lowmm.dequantize(packed), lowmm.dequantize(q.to(device)))


@pytest.mark.parametrize("format", SCALED)
def test_cat_and_stack_keep_values(device, format):
    shared = {"global_scale": 0.01} if format == "nvfp4" else {}
    pieces = [
        lowmm.quantize((i + 1) * torch.randn(n, 150, device=device), format, **shared)
        for i, n in enumerate((130, 7, 128))
    ]
    assert torch.equal(lowmm.dequantize(lowmm.cat(pieces)), torch.cat([lowmm.dequantize(q) for q in pieces]))
    experts = [lowmm.quantize((i + 1) * torch.randn(7, 150, device=device), format) for i in range(3)]
    stacked = lowmm.stack(experts)
    assert torch.equal(lowmm.dequantize(stacked), torch.stack([lowmm.dequantize(q) for q in experts]))
    assert same_bits(stacked[1], experts[1]) and same_bits(stacked[1:], lowmm.stack(experts[1:]))


def test_cat_keeps_whole_blocks_and_upcasts_mixed_scales():
    blocks = [lowmm.quantize(torch.randn(n, 128), "fp8_block") for n in (128, 60)]
    assert lowmm.cat(blocks).format == "fp8_block" and lowmm.cat(blocks[::-1]).format == "fp8_group"
    mixed = [
        lowmm.quantize(torch.randn(4, 64).to(dtype), "int4z_g32") for dtype in (torch.half, torch.bfloat16)
    ]
    assert torch.equal(values(lowmm.cat(mixed)), torch.cat([values(q) for q in mixed]))


@pytest.mark.parametrize("format", SCALED)
def test_splits_keep_values(device, format):
    q = lowmm.quantize(torch.randn(2, 260, 301, device=device), format)
    for sizes, dim in (([128, 132], 1), ([100, 160], -2), (128, -1), (1, 0)):
        for piece, expected in zip(q.split(sizes, dim), lowmm.dequantize(q).split(sizes, dim), strict=True):
            assert torch.equal(lowmm.dequantize(piece), expected)
            assert torch.equal(lowmm.dequantize(lowmm.pack(piece, "bf16")), expected)


def test_a_range_may_end_inside_a_byte(device):
    q = lowmm.quantize(torch.randn(16, 128, device=device), "int4_g32").narrow(1, 32, 33)
    a = torch.randn(3, 33, device=device).bfloat16()
    for w in (q, lowmm.pack(q, "bf16")):
        assert oracle.error(lowmm.gemm(a, w), values(a) @ values(q).T) < 6e-3


def test_parts_may_come_in_other_forms():
    q = lowmm.quantize(torch.randn(2, 4, 32), "mxfp4")
    typed = (q.data.view(torch.float4_e2m1fn_x2), q.scales.view(torch.float8_e8m0fnu))
    assert same_bits(lowmm.QuantizedTensor("mxfp4", q.shape, *typed), q)
    ones = torch.ones(2, 3, 8).to(torch.float8_e4m3fn)
    rows = lowmm.QuantizedTensor("fp8_row", (2, 3, 8), ones, torch.tensor([1, 2, 3]).bfloat16())
    assert lowmm.dequantize(rows)[..., 0].tolist() == [[1, 2, 3]] * 2
    assert (
        lowmm.dequantize(lowmm.QuantizedTensor("fp8_tensor", (3, 8), ones[0], torch.tensor(2.0))).eq(2).all()
    )


def test_numpys_numbers_serve_as_pythons():
    q = lowmm.quantize(torch.ones(4, 8), "int8_tensor", scale=np.float32(0.5))
    again = lowmm.QuantizedTensor(q.format, np.array(q.shape), q.data, q.scales)
    for piece in (again, *q.split(np.int64(2)), *q.split(np.array([1, 3]))):
        assert {type(size) for size in piece.shape} == {int} and piece.data.eq(2).all()
