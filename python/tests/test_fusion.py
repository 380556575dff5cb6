"""The pass that moves norms, activations and residuals into linear."""

import pytest
import torch
from oracle import error
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

import lowmm
from lowmm._fusion import Fusion

K = 64


def weights(n, kernel="bf16:int4_g32", device="cpu"):
    activations, format = lowmm._formats.parse_kernel(kernel)
    return lowmm.pack(lowmm.quantize(torch.randn(n, K, device=device).bfloat16() / 4, format), activations)


def fused(function, *inputs):
    """The operators that remain, once the result has proved to be the same."""
    graph = make_fx(function, select_decomp_table(), tracing_mode="fake", _allow_non_fake_inputs=True)(
        *inputs
    )
    Fusion()(graph.graph)
    graph.graph.lint()
    graph.recompile()
    assert error(graph(*inputs), function(*inputs)) < 0.02
    calls = [node.target for node in graph.graph.nodes if node.op == "call_function"]
    return [call.__name__.partition(".")[0] for call in calls]


def llama_norm(x, gain, eps=1e-2):
    wide = x.float()
    return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def gemma_norm(x, gain):
    wide = x.float()
    return (wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-2) * (1.0 + gain.float())).to(
        x.dtype
    )


def halves(y):
    return y[..., : y.shape[-1] // 2], y[..., y.shape[-1] // 2 :]


def gated(gate_function, split=halves):
    return lambda y: gate_function(split(y)[0]) * split(y)[1]


def new_gelu(y):
    return 0.5 * y * (1.0 + torch.tanh(0.7978845608028654 * (y + 0.044715 * torch.pow(y, 3.0))))


def swiglu_oai(y, limit=7.0):
    gate, up = y[..., ::2].clamp(max=limit), y[..., 1::2].clamp(-limit, limit)
    return (up + 1) * (gate * torch.sigmoid(gate * 1.702))


@pytest.fixture
def x():
    return torch.randn(2, 5, K).bfloat16()


@pytest.fixture
def gain():
    return torch.randn(K).bfloat16()


@pytest.mark.parametrize(
    "act",
    [
        *(F.silu, F.gelu, new_gelu, lambda y: F.relu(y).square(), lambda y: y * y.sigmoid(), swiglu_oai),
        *(gated(F.silu), gated(F.gelu), gated(new_gelu), gated(F.silu, lambda y: y.chunk(2, -1))),
        gated(lambda gate: F.gelu(gate, approximate="tanh")),
    ],
)
def test_an_activation_is_known_by_what_it_computes(x, act):
    w = weights(2 * K)
    assert fused(lambda x: act(lowmm.linear(x, w)), x) == ["linear"]


@pytest.mark.parametrize(
    "act",
    [
        *(
            F.relu,
            torch.tanh,
            lambda y: y * (1.702 * y).sigmoid(),
            lambda y: F.threshold(y, 0.015, 0).square(),
        ),
        *(lambda y: swiglu_oai(y, 6.0), gated(lambda gate: F.silu(gate).clamp(max=1000))),
        gated(F.silu, lambda y: halves(y)[::-1]),
        gated(F.silu, lambda y: y.chunk(2, 0)),
        lambda y: F.silu(y) + y.sum(),
        lambda y: F.silu(y.float()),
        lambda y: torch.cat([gated(F.silu)(y), halves(y)[1]], -1),
    ],
)
def test_any_other_function_stays(x, act):
    w = weights(2 * K)

    def function(x):
        return act(lowmm.linear(x, w))

    graph = make_fx(function, select_decomp_table(), tracing_mode="fake", _allow_non_fake_inputs=True)(x)
    Fusion()(graph.graph)
    graph.recompile()
    (call,) = graph.graph.find_nodes(op="call_function", target=torch.ops.lowmm.linear.default)
    assert not lowmm._fusion._nodes.arguments_of(call).activates
    assert error(graph(x), function(x)) < 0.01


@pytest.mark.parametrize("norm", [llama_norm, gemma_norm])
def test_a_whole_mlp_is_two_calls(x, gain, norm):
    gate_up, down = weights(2 * K), weights(K)

    def mlp(x, gain):
        return x + lowmm.linear(gated(F.silu)(lowmm.linear(norm(x, gain), gate_up)), down)

    assert fused(mlp, x, gain) == ["linear", "linear"]


def test_tokens_may_be_flattened_for_each_layer(x, gain):
    gate_up, down = weights(2 * K), weights(K)

    def layer(x, w):
        return lowmm.linear(x.reshape(-1, K), w).view(2, 5, -1)

    def mlp(x, gain):
        return x + layer(gated(F.silu)(layer(llama_norm(x, gain), gate_up)), down)

    assert fused(mlp, x, gain) == ["linear", "linear"]
    assert fused(lambda x: x + layer(x.transpose(0, 1), down), x)[-1] == "linear"
    assert "add" in fused(lambda x: lowmm.linear(x, down).view(4, 5, -1) + x.view(4, 5, -1), x)


def test_a_residual_may_be_computed_after_the_layer(x):
    w = weights(K)
    assert fused(lambda x: F.silu(lowmm.linear(x, w)) + x.flip(0), x)[1:] == ["linear"]


@pytest.mark.parametrize(
    "add",
    [
        lambda y, x: y + x[0],
        lambda y, x: y + x.float(),
        lambda y, x: torch.add(y, x, alpha=2),
        lambda y, x: y + y,
        lambda y, x: (y + x) * y,
        lambda y, x: y.flip(0) + x,  # as after an all-reduce
        lambda y, x: y + x.transpose(0, 1).contiguous().transpose(0, 1),
    ],
)
def test_a_sum_that_is_no_plain_residual_stays(x, add):
    w = weights(K)
    assert "add" in fused(lambda x: add(lowmm.linear(x, w), x), x)


def test_a_norm_stays_where_moving_it_would_add_a_kernel(x, gain):
    w, quantizing = weights(K), weights(K, "fp8_row")

    def twice(x, gain):
        normalized = llama_norm(x, gain)
        return lowmm.linear(normalized, w) * lowmm.linear(normalized, quantizing)

    assert "rsqrt" in fused(twice, x, gain)
    assert "rsqrt" in fused(lambda x, gain: lowmm.linear(llama_norm(x + 1, gain), w), x, gain)
    assert fused(lambda x, gain: lowmm.linear(llama_norm(x + 1, gain), quantizing), x, gain) == [
        "add",
        "linear",
    ]


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, gain: gain * x * torch.rsqrt(x.pow(2).mean(-2, keepdim=True) + 1e-2),
        lambda x, gain: gain * (x * torch.rsqrt(x.flip(0).pow(2).mean(-1, keepdim=True) + 1e-2)),
        lambda x, gain: gain * (x * torch.rsqrt(x.pow(4).mean(-1, keepdim=True) + 1e-2)),
        lambda x, gain: llama_norm(x, gain[:1]),
        lambda x, gain: F.layer_norm(x, [K], gain),
    ],
)
def test_any_other_norm_stays(x, gain, norm):
    w = weights(K)
    assert "rsqrt" in fused(lambda x, gain: lowmm.linear(norm(x, gain), w), x, gain)


def test_in_inductor_with_any_number_of_tokens(device):
    gate_up, down = (weights(n, device=device) for n in (2 * K, K))
    gain = torch.randn(K, device=device).bfloat16()

    def mlp(x):
        return x + lowmm.linear(gated(F.silu)(lowmm.linear(llama_norm(x, gain), gate_up)), down)

    compiled = torch.compile(mlp, fullgraph=True, options={"post_grad_custom_post_pass": Fusion()})
    for tokens in (3, 40):
        x = torch.randn(tokens, K, device=device).bfloat16()
        torch._dynamo.mark_dynamic(x, 0)
        inner = lowmm.linear(x, gate_up, norm=lowmm.RmsNorm(gain, 1e-2), act="silu_mul")
        assert torch.equal(compiled(x), lowmm.linear(inner, down, residual=x))
