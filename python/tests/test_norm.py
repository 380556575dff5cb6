"""rms_norm() against FP64."""

import pytest
import torch
from oracle import SCALED, error, rms_norm, same_bits, values

import lowmm


def inputs(device, shape, dtype=torch.bfloat16):
    x, residual = (torch.randn(shape, device=device).to(dtype) for _ in range(2))
    return x, residual, lowmm.RmsNorm(torch.randn(shape[-1], device=device).to(dtype), 0.01, offset=1.0)


@pytest.mark.parametrize("shape", [(256,), (1, 256), (70, 256), (2, 3, 37)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_plain_results(device, shape, dtype):
    x, residual, norm = inputs(device, shape, dtype)
    result, total = lowmm.rms_norm(x, norm), x + residual
    assert result.dtype == dtype and error(result, rms_norm(x, norm)) < 2 * torch.finfo(dtype).eps
    wide = lowmm.rms_norm(x, norm, residual=residual, out_dtype=torch.float32)
    assert error(wide, rms_norm(total, norm)) < 1e-6
    assert lowmm.rms_norm(x, norm, residual=residual, sum=residual, out=x) is x
    assert same_bits(residual, total) and error(x, wide) < torch.finfo(dtype).eps


@pytest.mark.parametrize("format", SCALED)
def test_quantized_results(device, format):
    x, residual, norm = inputs(device, (5, 256) if format == "fp8_block" else (2, 3, 256), torch.float32)
    wanted = lowmm.quantize(rms_norm(x + residual, norm).flatten(0, -2).float(), format)
    result = lowmm.rms_norm(x, norm, format, residual=residual)
    assert (result.format, result.shape) == (format, x.shape)
    assert error(result, values(wanted).view(x.shape)) < 5e-3
    assert error(lowmm.dequantize(result), result) < 1e-6


def test_a_calibrated_scale(device):
    x, _, norm = inputs(device, (5, 256))
    result = lowmm.rms_norm(x, norm, "fp8_tensor", input_scale=0.25)
    assert result.scales.item() == 0.25 and error(result, rms_norm(x, norm)) < 0.04


def test_strided_and_empty_tensors(device):
    x, residual, norm = inputs(device, (2, 3, 64))
    x, residual = x.transpose(0, 1), residual.transpose(0, 1)
    total = x + residual
    lowmm.rms_norm(x, norm, residual=residual, sum=x, out=residual)
    assert same_bits(x, total) and error(residual, rms_norm(total, norm)) < 1e-2
    assert lowmm.rms_norm(x[:0], norm, "fp8_row").shape == (0, 2, 64)


def test_a_gradient_through_the_sum_is_refused():
    x, residual, norm = inputs("cpu", (2, 8))
    lowmm.rms_norm(x.requires_grad_(), norm, "fp8_row", residual=residual, sum=residual)
    with pytest.raises(RuntimeError, match="for inference"):
        residual.sum().backward()
