"""linear() against FP64."""

import pytest
import torch
from oracle import error, operand, rms_norm, same_bits, values

import lowmm
from lowmm import RmsNorm, linear

F = torch.nn.functional
N, K = 256, 256  # aligned, so that a GPU's fused kernels run
TOKENS = [1, 5, 16, 70]
KERNELS = [
    *(
        "bf16:bf16",
        "fp16:fp16",
        "bf16:int4_g128",
        "fp16:int4_g32",
        "bf16:int4z_g64",
        "bf16:mxfp4",
        "bf16:nvfp4",
    ),
    *("bf16:fp8_row", "bf16:int8_row", "fp8_row:fp8_row", "fp8_group:fp8_block", "fp8_tensor:fp8_tensor"),
    *("fp8_row:int4_g128", "int8_row:int8_row", "mxfp8:mxfp4", "nvfp4:nvfp4"),
]
FUNCTIONS = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
    "relu2": lambda y: y.relu() ** 2,
}
GATED = ["silu_mul", "gelu_mul", "gelu_tanh_mul", "silu_mul_clamped", "swiglu_oai"]
# Several roundings to BF16. Under a norm, an element that lies on a tie may also take the next code.
TOLERANCE = 1e-2


def activated(y, act, interleaved=False, alpha=1.702, limit=7.0):
    if act not in GATED:
        return FUNCTIONS[act](y) if act else y
    gate, up = (y[..., ::2], y[..., 1::2]) if interleaved else y.chunk(2, -1)
    if act.endswith("_mul"):
        return FUNCTIONS[act.removesuffix("_mul")](gate) * up
    gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    return gate * (alpha * gate).sigmoid() * (up + 1) if act == "swiglu_oai" else F.silu(gate) * up


def expected(
    x, w, bias=None, *, norm=None, act=None, residual=None, input_scale=None, activations=None, **gate
):
    if isinstance(w, lowmm.PackedTensor):
        w, activations = w.unpack(), activations or w.activations
    rows = rms_norm(x, norm) if norm else values(x)
    if isinstance(x, torch.Tensor) and activations not in (None, "fp32", "bf16", "fp16"):
        scale = {"global_scale" if activations == "nvfp4" else "scale": input_scale}
        rows = values(lowmm.quantize(rows.flatten(0, -2).float(), activations, **scale)).view(rows.shape)
    y = activated(rows @ values(w).T + (0 if bias is None else values(bias)), act, **gate)
    return y if residual is None else y + values(residual)


def check(x, w, bias=None, tolerance=TOLERANCE, out=None, **options):
    wanted = expected(x, w, bias, **options)
    result = linear(x, w, bias, out=out, **options)
    assert out is None or result is out
    assert error(result, wanted) < tolerance
    return result


def layer(device, kernel="bf16:int4_g128", shape=(5, K), n=N):
    """An input, packed weights and a norm."""
    activations, format = kernel.split(":")
    x = (3 * torch.randn(shape, device=device)).to(torch.float16 if activations == "fp16" else torch.bfloat16)
    w = operand(torch.randn(n, shape[-1], device=device).to(x.dtype) / shape[-1] ** 0.5, format)
    return (
        x,
        lowmm.pack(w, activations),
        RmsNorm(torch.rand(shape[-1], device=device).to(x.dtype) + 0.5, 1e-5),
    )


@pytest.mark.parametrize("m", TOKENS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_calls_of_a_decoder_layer(device, kernel, m):
    x, w, norm = layer(device, kernel, (m, K))
    bias, h = torch.randn_like(x[0]), torch.randn_like(x)
    assert check(x, w, bias, norm=norm).dtype == x.dtype
    check(x, w, residual=h)
    check(x, w, residual=x)
    first = check(x, w, norm=norm, act="silu_mul")
    assert same_bits(first, linear(x, w, norm=norm, act="silu_mul"))
    check(x, w, residual=h, out=h)


@pytest.mark.parametrize("m", [5, 70])
@pytest.mark.parametrize("act", [*FUNCTIONS, *GATED])
def test_activations(device, act, m):
    x, w, _ = layer(device, shape=(m, K))
    bias = torch.randn(N, device=device)
    check(x, w, bias, act=act)
    if act in GATED:
        h = torch.randn_like(x[:, : N // 2])
        check(x, w, bias, act=act, interleaved=True, residual=h)
        settings = {"silu_mul_clamped": {"limit": 1.5}, "swiglu_oai": {"alpha": 0.5, "limit": 1.5}}
        check(x, w, bias, act=act, residual=h, out=h, **settings.get(act, {}))


def test_fp32_is_exact_to_its_rounding(device):
    x, w, bias, h = (torch.randn(shape, device=device) for shape in ((3, 37), (10, 37), (10,), (3, 5)))
    norm = RmsNorm(torch.randn(37, device=device), 0.25, offset=1)
    check(x, w, bias, 1e-5, norm=norm, act="gelu_mul", residual=h)


@pytest.mark.parametrize("m", [5, 70])
@pytest.mark.parametrize("kernel", ["fp16:int4_g128", "fp8_row:fp8_row"])
def test_gemmas_gain_rows_of_zeros_and_outliers_in_fp16(device, kernel, m):
    x, w, _ = layer(device, kernel, (m, K))
    x = x.half()
    x[0], x[1, 7], x[2, 200] = 0, 1e4, -1e4
    result = check(x, w, norm=RmsNorm(torch.full((K,), 9.0, device=device).half(), 1e-6, offset=1.0))
    assert not result[0].any()


@pytest.mark.parametrize("m", [5, 70])
def test_int4_as_awq_loads_it(device, m):
    x, _, norm = layer(device, shape=(m, K))
    q = lowmm.quantize(torch.randn(N, K, device=device).half(), "int4z_g128")
    w = lowmm.QuantizedTensor(q.format, q.shape, q.data, q.scales, offsets=q.offsets.float())
    check(x, lowmm.pack(w, "bf16"), norm=norm, act="silu_mul")


@pytest.mark.parametrize("m", [5, 70])
@pytest.mark.parametrize("format", ["fp8_tensor", "nvfp4"])
def test_a_calibrated_scale(device, format, m):
    x, w, norm = layer(device, f"{format}:{format}", (m, K))
    scale = 2e-3 if format == "fp8_tensor" else 2e-4  # so small that it clips
    result = check(x, w, norm=norm, input_scale=scale)
    assert same_bits(result, linear(x, w, norm=norm, input_scale=torch.tensor([scale], device=device)))
    assert error(result, linear(x, w, norm=norm)) > 0.1


def test_every_kind_of_operand(device):
    x, packed, norm = layer(device, "fp8_row:fp8_row")
    q = packed.unpack()
    for w in (lowmm.dequantize(q, x.dtype), q, packed):
        check(x, w, norm=norm)
        check(x, w, norm=norm, activations="fp8_group")
        assert check(lowmm.quantize(x, "fp8_row"), w, act="relu2").dtype == torch.bfloat16
        for dtype in (torch.float32, torch.float16):
            assert linear(x, w, out_dtype=dtype).dtype == dtype


@pytest.mark.parametrize("shape", [(K,), (2, 3, K), (2, 1, 2, K), (2, 3, 50)])
def test_leading_dimensions(device, shape):
    x, w, norm = layer(device, shape=shape, n=22)
    h = x.new_empty(*shape[:-1], 11).normal_()
    check(x, w, norm=norm, act="silu_mul", residual=h)
    check(x, w, norm=norm, act="silu_mul", residual=h, out=h)


@pytest.mark.parametrize("format", ["fp8_row", "fp8_tensor", "nvfp4"])
def test_the_output_of_rms_norm_with_leading_dimensions(device, format):
    x, w, norm = layer(device, f"{format}:{format}", (2, 3, K))
    check(lowmm.rms_norm(x, norm, format), w, residual=x)


@pytest.mark.parametrize(
    "cut",
    [
        lambda t: t[0, :, :K],
        lambda t: t[0, :, 1::2],
        lambda t: t[:, -1:, 3 : K + 3],
        lambda t: t[..., :K].transpose(0, 1),
    ],
)
def test_strided_tensors(device, cut):
    _, w, norm = layer(device)
    x, buffer = (torch.randn(2, 3, 2 * K, device=device).bfloat16() for _ in range(2))
    before, h = buffer.clone(), cut(buffer)
    check(cut(x), w, norm=norm, residual=h)
    check(cut(x), w, norm=norm, residual=h, out=h)
    cut(before).copy_(h)
    assert torch.equal(buffer, before)


def test_empty_tensors(device):
    x, w, norm = layer(device, "fp8_row:fp8_row", (2, 0, K))
    assert linear(x, w, norm=norm, act="silu_mul").shape == (2, 0, N // 2)
    h = torch.randn(3, 4, device=device)
    assert torch.equal(linear(h[:, :0], h.T[:, :0], residual=h), h)


def test_weights_of_one_layout_may_be_rewritten_and_moved(device):
    (x, w, _), (_, other, _) = (layer(device, "nvfp4:nvfp4") for _ in range(2))
    check(x, w)
    wanted = check(x, other)
    w.data.copy_(other.data)
    other.data.zero_()
    assert same_bits(linear(x, w), wanted)
    check(x.cpu(), w.to("cpu"))
    w.data = w.data[:-16]
    with pytest.raises(ValueError, match="packed_bytes"):
        linear(x, w)


def test_a_quantized_layer_is_this_call(device):
    module, x = torch.nn.Linear(K, N, device=device), torch.randn(2, 3, K, device=device)
    lowmm.quantize_model(module, "fp8_row")
    with torch.no_grad():
        assert same_bits(module(x), check(x, module.quantized.operand(), module.bias))


def mlp_in_place(h, gain, gate_up, down):
    norm = RmsNorm(gain, 1e-5, offset=1.0)
    inner = linear(h, gate_up, norm=norm, act="silu_mul")
    linear(inner, down, residual=h, out=h)
    inner = linear(
        lowmm.rms_norm(h, norm, "fp8_row", residual=h, sum=h), gate_up, act="swiglu_oai", limit=2.0
    )
    return linear(inner, down, residual=h)


def mlp_weights(device):
    _, gate_up, norm = layer(device, "fp8_row:fp8_row", n=2 * N)
    return norm.weight, gate_up, layer(device)[1]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_layer_updates_its_residual(device, backend):
    torch.compiler.reset()
    weights = mlp_weights(device)
    compiled = torch.compile(mlp_in_place, fullgraph=True, backend=backend, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for m in (3, 35):
            h = torch.randn(2, m, K, device=device).bfloat16()
            eager = h.clone()
            assert same_bits(compiled(h, *weights), mlp_in_place(eager, *weights)) and same_bits(h, eager)


@pytest.mark.parametrize("m", TOKENS)
def test_a_captured_layer_follows_its_input(gpu, m):
    weights, h = mlp_weights(gpu), torch.zeros(m, K, device=gpu).bfloat16()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = mlp_in_place(h, *weights)
    for _ in range(2):
        eager = h.normal_().clone()
        graph.replay()
        assert same_bits(result, mlp_in_place(eager, *weights)) and same_bits(h, eager)


def test_a_gradient_by_the_residual_that_is_out_is_refused():
    x, w, leaf = torch.randn(4, 8), torch.randn(8, 8), torch.randn(4, 8, requires_grad=True)
    for alias in (lambda h: h, lambda h: h[:]):
        h = leaf + 1
        with pytest.raises(RuntimeError, match="for inference"):
            linear(x, w, residual=alias(h), out=h).sum().backward()
