"""Tensors at odd addresses, as those mapped from a file whose header is not padded."""

import pytest
import torch
from operators import ACCUMULATORS, CALLS, WRITERS, tensors
from oracle import same_bits

import lowmm


def raw_bytes(tensor):
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def misaligned(tensor):
    """A contiguous copy that starts one byte past an aligned address."""
    buffer = tensor.new_empty(tensor.nbytes + 1, dtype=torch.uint8)
    buffer[1:] = tensor.flatten().view(torch.uint8)
    result = tensor.new_empty(0).set_(buffer.untyped_storage()[1:], 0, tensor.shape)
    assert result.data_ptr() % 2 == 1
    return result


def aligned(tensor):
    """The inverse of misaligned(). It copies bytes, since torch's own GPU kernels need alignment."""
    return raw_bytes(tensor).clone().view(tensor.dtype).view(tensor.shape)


@pytest.mark.parametrize("name", CALLS)
def test_every_input_may_be_misaligned(device, name):
    values = tensors(device)
    odd = {key: misaligned(value) for key, value in values.items()}
    assert same_bits(CALLS[name](odd), CALLS[name](values))


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in WRITERS] + [(name, {"accumulate": True}) for name in ACCUMULATORS],
)
def test_out_may_be_misaligned(device, name, options):
    values = tensors(device)
    expected = torch.randn_like(WRITERS[name](values))
    out = misaligned(expected)
    WRITERS[name](values, out=expected, **options)
    assert WRITERS[name](values, out=out, **options) is out
    assert same_bits(aligned(out), expected)


def test_a_residual_that_is_updated_may_be_misaligned(device):
    x, w, h = (torch.randn(16, 16, device=device) for _ in range(3))
    odd = misaligned(h)
    for residual in (h, odd):
        lowmm.linear(x, w, residual=residual, out=residual)
        lowmm.rms_norm(x, lowmm.RmsNorm(w[0], 1e-5), residual=residual, sum=residual)
    assert same_bits(aligned(odd), h)


def test_strided_broadcast_and_empty_views(device):
    a, w, buffer = (torch.randn(4, 16, device=device) for _ in range(3))
    odd = [misaligned(tensor) for tensor in (a, w, buffer)]
    for x, weights, out in ((a, w, buffer), odd):
        lowmm.gemm(x[:1].expand(4, 16), weights, out=out[:, 2:10:2])
        assert lowmm.gemm(x[:0], weights).shape == (0, 4)
    assert same_bits(aligned(odd[2]), buffer)
    with pytest.raises(ValueError, match=r"^out: overlaps itself"):
        lowmm.gemm(a, w, out=odd[2][:1, :4].expand(4, 4))


@pytest.mark.parametrize("offset", [1, 8])
def test_packed_bytes_may_be_misaligned(device, offset):
    x, w = torch.randn(3, 64, device=device).bfloat16(), torch.randn(8, 64, device=device)
    video = torch.randn(2, 4, 2, 2, 2, device=device).bfloat16()
    for weights, call in (
        (lowmm.quantize(w, "int4_g32"), lambda packed: lowmm.gemm(x, packed)),
        (lowmm.quantize(w, "nvfp4"), lambda packed: packed.unpack()),
        (video, lambda packed: lowmm.conv3d(video, packed)),
    ):
        packed = lowmm.pack(weights, "bf16")
        expected = call(packed)
        packed.data = torch.cat([packed.data[:offset], packed.data])[offset:]
        assert same_bits(call(packed), expected)


def test_a_layer_takes_a_misaligned_input_and_bias(device):
    layer, x = torch.nn.Linear(64, 8, device=device), torch.randn(3, 64, device=device)
    lowmm.quantize_model(layer, "fp8_row")
    with torch.no_grad():
        expected = layer(x)
        layer.bias.data = misaligned(layer.bias.data)
        assert same_bits(layer(misaligned(x)), expected)


def test_a_compiled_graph_takes_misaligned_tensors():
    values = tensors("cpu")
    compiled = torch.compile(CALLS["gemm"], fullgraph=True, backend="aot_eager")
    out = misaligned(torch.zeros(4, 6))
    compiled({key: misaligned(value) for key, value in values.items()}, out=out)
    assert same_bits(aligned(out), CALLS["gemm"](values))
