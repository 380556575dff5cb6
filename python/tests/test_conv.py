import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from oracle import error, operand, same_bits, values

import lowmm

KERNELS = [
    ("bf16", "bf16"),
    ("fp16", "fp16"),
    ("fp32", "fp32"),
    ("fp8_tensor", "fp8_tensor"),
    ("fp8_tensor", "fp8_row"),
]
WINDOWS = [{}, {"stride": (1, 2, 3), "padding": 1}, {"dilation": (2, 1, 2), "padding": "same"}]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("x_format", "filter_format"), KERNELS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize("channels", [3, 64])
def test_agrees_with_torch(device, x_format, filter_format, layout, channels):
    x = operand(torch.randn(2, channels, 5, 7, 9, device=device).contiguous(memory_format=layout), x_format)
    filter = operand(torch.randn(16, channels, 3, 2, 3, device=device), filter_format)
    bias = torch.randn(16, device=device)
    for window in WINDOWS:
        expected = F.conv3d(values(x), values(filter), values(bias), **window)
        for weights in (filter, lowmm.pack(filter, x_format)):
            out = lowmm.conv3d(x, weights, bias, **window)
            assert error(out, expected) < 4e-3
            assert out.is_contiguous(memory_format=layout if torch.is_tensor(x) else torch.channels_last_3d)


def test_fp32_keeps_tf32s_precision_unless_bf16_is_chosen(device):
    x, filter = torch.randn(1, 32, 4, 6, 6, device=device), torch.randn(16, 32, 3, 3, 3, device=device)
    for weights in (filter, lowmm.pack(filter, "fp32")):
        assert error(lowmm.conv3d(x, weights), F.conv3d(values(x), values(filter))) < 3.5e-4
    rounded = F.conv3d(values(x.bfloat16()), values(filter.bfloat16()))
    for weights in (filter, lowmm.pack(filter, "bf16")):
        assert error(lowmm.conv3d(x, weights, as_bf16=True), rounded) < 1e-5


def test_causal_padding_batch_dims_and_strides(device):
    x = torch.randn(2, 3, 4, 3, 12, 5, device=device).bfloat16()[..., ::2, :]
    filter = torch.randn(6, 4, 3, 3, 3, device=device).bfloat16()
    expected = F.conv3d(F.pad(values(x).flatten(0, 1), (1, 1, 1, 1, 2, 0)), values(filter)).unflatten(
        0, (2, 3)
    )
    causal = ((2, 0), 1, 1)
    assert error(lowmm.conv3d(x, filter, padding=causal), expected) < 4e-3
    assert error(lowmm.conv3d(x[1, 2], filter, padding=causal), expected[1, 2]) < 4e-3
    assert (
        error(lowmm.conv3d(x, filter, padding=causal, memory_format=torch.channels_last_3d), expected) < 4e-3
    )
    out = torch.ones(3, 2, 6, 3, 6, 5, device=device).transpose(0, 1)
    assert error(lowmm.conv3d(x, filter, padding=causal, out=out, accumulate=True), expected + 1) < 1e-4


def test_5d_tensors_share_scales_as_a_convolution_needs(device):
    filter = torch.randn(6, 4, 3, 2, 3, device=device)
    for format, count in (("fp8_tensor", 1), ("fp8_row", 6)):
        q = lowmm.quantize(filter, format)
        assert q.scales.shape == (count, 1, 1, 1, 1)
        assert torch.equal(
            lowmm.dequantize(q).flatten(1), lowmm.dequantize(lowmm.quantize(filter.flatten(1), format))
        )
        assert same_bits(lowmm.pack(q, "fp8_tensor").to("cpu").unpack(), q)
        assert torch.equal(lowmm.dequantize(lowmm.cat(q.split([2, 4]))), lowmm.dequantize(q))


def test_fp4_acts_on_each_window(device):
    def cast(tensor, dtype, most):
        return torch.from_numpy(tensor.clamp(-most, most).numpy().astype(dtype).astype(np.float32))

    x, filter = torch.randn(1, 4, 3, 5, 5), torch.randn(8, 4, 2, 2, 2)
    windows = x.unfold(2, 2, 1).unfold(3, 2, 1).unfold(4, 2, 1).permute(0, 2, 3, 4, 1, 5, 6, 7)
    blocks = windows.reshape(-1, 16)
    unit = x.abs().max() / 2688
    scales = cast(blocks.abs().amax(1, keepdim=True) / (6 * unit), ml_dtypes.float8_e4m3fn, 448) * unit
    rows = (cast(blocks / scales, ml_dtypes.float4_e2m1fn, 6) * scales).bfloat16().view(1, 2, 4, 4, 32)
    expected = (values(rows) @ values(filter.bfloat16()).flatten(1).T).movedim(-1, 1)
    for weights in (filter.to(device), lowmm.pack(filter.to(device), "fp4")):
        assert (
            error(
                lowmm.conv3d(x.to(device), weights, act_amax=float(x.abs().max()), fp4_block_size=16),
                expected,
            )
            < 2e-3
        )
