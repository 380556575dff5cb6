import oracle
import pytest
import torch
from oracle import error, operand, values

import lowmm

KERNELS = [
    *[
        (name, name)
        for name in ("bf16", "fp16", "fp32", "fp8_tensor", "fp8_row", "int8_row", "mxfp8", "mxfp4", "nvfp4")
    ],
    *[("bf16", name) for name in ("fp8_block", "int8_row", "int4_g128", "int4z_g32", "mxfp4", "nvfp4")],
    *[("bf16", "int8_g128"), ("int8_row", "int8_g32")],
    *[("fp8_group", "fp8_block"), ("fp8_row", "int4_g128"), ("e5m2_row", "fp8_row"), ("fp32", "int4_g128")],
]


@pytest.mark.parametrize(("a_format", "w_format"), KERNELS)
@pytest.mark.parametrize(("m", "n", "k"), [(1, 256, 512), (17, 15, 161), (200, 144, 256)])
def test_gemm(device, a_format, w_format, m, n, k):
    a, w = (
        operand(torch.randn(m, k, device=device), a_format),
        operand(torch.randn(n, k, device=device), w_format),
    )
    bias = torch.randn(n, device=device)
    for weights in (w, lowmm.pack(w, a_format)):
        out = lowmm.gemm(a, weights, bias, out_dtype=torch.float32)
        assert error(out, values(a) @ values(w).T + values(bias)) < 4e-3


@pytest.mark.parametrize("format", ["fp32", "fp8_row", "fp8_tensor", "nvfp4"])
@pytest.mark.parametrize(
    ("a_shape", "w_shape"),
    [
        ((2, 3), (5,)),
        ((2, 2, 3), (5,)),
        ((2, 3), (2, 5)),
        ((3,), (2, 5)),
        ((1, 3), (2, 5)),
        ((4, 1, 3), (2, 5)),
        ((2, 4, 3), (2, 4, 5)),
    ],
)
def test_batch_dims(device, format, a_shape, w_shape):
    a, w = (operand(torch.randn(*shape, 32, device=device), format) for shape in (a_shape, w_shape))
    bias = torch.randn(5, device=device)
    assert error(lowmm.gemm(a, w, bias), values(a) @ values(w).mT + values(bias)) < 4e-3


def test_vectors_many_dims_and_a_bias_for_each_matrix(device):
    for a_shape, w_shape in [((), (5,)), ((), (2, 5)), ((), (2, 3, 5)), ((2, 1, 2, 2, 3), (5,))]:
        a, w = (torch.randn(*shape, 8, device=device) for shape in (a_shape, w_shape))
        assert error(lowmm.gemm(a, w), values(a) @ values(w).mT) < 1e-5
    a, w, bias = (torch.randn(shape, device=device) for shape in ((2, 3, 8), (5, 8), (2, 5)))
    assert error(lowmm.gemm(a, w, bias), values(a) @ values(w).T + values(bias)[:, None]) < 1e-5


def test_strided_inputs_and_outputs(device):
    a = torch.randn(32, 3, 4, device=device).permute(2, 1, 0)
    w = torch.randn(64, 10, device=device)[::2].T
    buffer = torch.ones(3, 4, 20, device=device)
    out = buffer[..., :10].transpose(0, 1)
    assert lowmm.gemm(a, w, out=out, accumulate=True) is out
    assert error(out, values(a) @ values(w).T + 1) < 1e-5 and buffer[..., 10:].eq(1).all()
    assert error(lowmm.gemm(a[0, :1].expand(6, 32), w), values(a[0, :1]).expand(6, 32) @ values(w).T) < 1e-5


def test_result_types_and_empty_work(device):
    a, w = torch.randn(2, 8, device=device), torch.randn(3, 8, device=device)
    assert lowmm.gemm(a.half(), w.half()).dtype == torch.float16
    assert lowmm.gemm(lowmm.quantize(a, "int8_row"), w).dtype == torch.bfloat16
    assert lowmm.gemm(lowmm.quantize(a[:0], "fp8_row"), w).shape == (0, 3)
    assert lowmm.gemm(a.new_empty(2, 0, 8), w).shape == (2, 0, 3)
    bias = torch.randn(3, device=device)
    assert torch.equal(lowmm.gemm(a[:, :0], lowmm.quantize(w[:, :0], "fp8_row"), bias), bias.expand(2, 3))
    assert lowmm.gemm(a.to("meta"), lowmm.pack(lowmm.quantize(w.to("meta"), "nvfp4"), "bf16")).shape == (2, 3)


def test_options_change_only_the_arithmetic(device):
    a, w = (torch.randn(n, 512, device=device) for n in (200, 256))
    assert error(lowmm.gemm(a, w, tf32=True, max_sms=8), values(a) @ values(w).T) < 2e-3
    a, w = lowmm.quantize(a, "fp8_row"), lowmm.quantize(w, "fp8_row")
    assert oracle.error(lowmm.gemm(a, w, fast_accum=True), values(a) @ values(w).T) < 4e-3


def test_autograd_sees_a_write_and_is_refused_a_gradient():
    x, w = torch.randn(2, 4, requires_grad=True), torch.randn(4, 4)
    with pytest.raises(RuntimeError, match="for inference"):
        lowmm.gemm(w, x).relu_().sum().backward()
    factor = torch.ones(2, 4)
    loss = (x * factor).sum()
    lowmm.gemm(x.detach(), w, out=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert error(lowmm.gemm(x, w, out=torch.empty(2, 4)), values(x) @ values(w).T) < 1e-5
