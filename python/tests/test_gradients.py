"""The operators' gradients through frozen weights, against torch's on the dequantized ones."""

import pytest
import torch
from oracle import error
from torch.nn import functional

import lowmm


def weights(device, *shape):
    q = lowmm.quantize(torch.randn(shape, device=device) / shape[-1] ** 0.5, "int4z_g32")
    return lowmm.pack(q, "fp32"), lowmm.dequantize(q)


def leaves(device, *shapes):
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def check(ours, theirs, inputs, tolerance=1e-4):
    assert error(ours, theirs) < tolerance
    gradient = torch.randn_like(theirs)
    pairs = zip(*(torch.autograd.grad(y, inputs, gradient.to(y.dtype)) for y in (ours, theirs)), strict=True)
    for actual, expected in pairs:
        assert error(actual, expected) < tolerance


@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 64), (6, 64), (6,)),
        ((64,), (6, 64), (6,)),
        ((2, 5, 64), (6, 64), (2, 6)),
        ((5, 64), (3, 6, 64), (3, 6)),
        ((64,), (3, 6, 64), (6,)),
    ],
)
def test_gemm(device, shapes):
    (a, bias), (w, values) = leaves(device, shapes[0], shapes[2]), weights(device, *shapes[1])
    for each in (w, values):
        expected = a @ values.mT + (bias if bias.dim() == 1 else bias[:, None])
        check(lowmm.gemm(a, each, bias), expected, (a, bias))
    check(
        lowmm.grouped_gemm([a.view(-1, 64)], [values.view(-1, 64)])[0],
        a.view(-1, 64) @ values.view(-1, 64).T,
        [a],
    )


def test_a_second_derivative_and_changed_weights():
    (a,), w = leaves("cpu", (5, 64)), torch.randn(6, 64)
    first = [
        torch.autograd.grad(y.square().sum(), a, create_graph=True)[0] for y in (lowmm.gemm(a, w), a @ w.T)
    ]
    check(*first, [a])
    result = lowmm.gemm(a, w)
    w += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        result.sum().backward()


ACTIVATIONS = {
    None: lambda y: y,
    "relu2": lambda y: y.relu().square(),
    "silu_mul": lambda y: functional.silu(y[..., :4]) * y[..., 4:],
    "swiglu_oai": lambda y: (
        (gate := y[..., ::2].clamp(max=0.5)) * (1.702 * gate).sigmoid() * (y[..., 1::2].clamp(-0.5, 0.5) + 1)
    ),
}


@pytest.mark.parametrize("act", ACTIVATIONS)
def test_linear(device, act):
    inputs = leaves(device, (2, 3, 64), (8,), (64,), (2, 3, 8 if act in (None, "relu2") else 4))
    (x, bias, gain, residual), (w, values) = inputs, weights(device, 8, 64)
    options = {"interleaved": True, "limit": 0.5} if act == "swiglu_oai" else {}
    for activations, tolerance in ((None, 1e-4), ("int8_row", 0.3)):
        ours = lowmm.linear(
            x,
            w,
            bias,
            norm=lowmm.RmsNorm(gain, 1e-5, 1.0),
            act=act,
            residual=residual,
            activations=activations,
            **options,
        )
        inner = functional.rms_norm(x, (64,), gain + 1, 1e-5) @ values.T + bias
        check(ours, ACTIVATIONS[act](inner) + residual, inputs, tolerance)


def test_linear_with_a_layers_weights(device):
    layer = torch.nn.Linear(64, 8, bias=False, device=device)
    lowmm.quantize_model(layer, "fp32:int4z_g32")
    (x,) = leaves(device, (3, 64))
    for w in (layer.quantized, layer.weight):
        check(lowmm.linear(x, w), x @ layer.quantized.values().T, [x])


@pytest.mark.parametrize(
    ("layout", "values", "ids"),
    [
        ("m_sizes", [2, -1, 3], [0, 0, 2, 2, 2, -1]),
        ("offsets", [2, 1, 5], [0, 0, 2, 2, 2, -1]),
        ("group_ids", [2, 2, 7, 0, 0, -1], [2, 2, -1, 0, 0, -1]),
        ("masked_m", [9, 0, 1], [0, 0, -1, -1, 2, -1]),
    ],
)
def test_grouped_gemm(device, layout, values, ids):
    a, bias = leaves(device, (3, 2, 64) if layout == "masked_m" else (6, 64), (3, 8))
    (w, plain), ids = weights(device, 3, 8, 64), torch.tensor(ids, device=device)
    ours = lowmm.grouped_gemm(a, w, bias, **{layout: torch.tensor(values, device=device)})
    expected = ((plain[ids] @ a.view(6, 64, 1))[..., 0] + bias[ids]) * (ids >= 0)[:, None]
    check(ours, expected.view(ours.shape), (a, bias))


def dense_moe(x, shares, gate_up, down, first=0, second=0):
    """Every expert on every token; `shares` is [T, E]."""
    gate, up = (torch.einsum("th,eih->tei", x, gate_up) + first).chunk(2, -1)
    each = torch.einsum("tei,ehi->teh", functional.silu(gate) * up, down) + second
    return (each * shares[..., None]).sum(1)


@pytest.mark.parametrize(("activations", "tolerance"), [(None, 1e-4), ("fp8_row", 0.1)])
def test_moe(device, activations, tolerance):
    inputs = leaves(device, (5, 64), (5, 2), (4, 64), (4, 64), (5, 64), (5,))
    x, shares, first, second, residual, shared = inputs
    (gate_up, gate_up_values), (down, down_values) = weights(device, 4, 64, 64), weights(device, 4, 64, 32)
    ids = torch.tensor([[0, 1], [3, 3], [2, -1], [9, 4], [1, 0]], device=device)
    options = {"gate_up_bias": first, "down_bias": second, "residual": residual, "activations": activations}
    options |= {"shared_experts": 1, "shared_weights": shared}
    options["expert_map"] = torch.tensor([2, 0, -1, 1, 3], device=device)
    ours = lowmm.moe(x, ids, shares, gate_up, down, **options)
    local = torch.tensor([[2, 0], [1, 1], [3, 3], [3, 3], [0, 2]], device=device)
    routed = x.new_zeros(5, 4).scatter_add(1, local, shares)[:, :3]
    expected = dense_moe(
        x, torch.cat([routed, shared[:, None]], 1), gate_up_values, down_values, first, second
    )
    check(ours, expected + residual, inputs, tolerance)
    with pytest.raises(ValueError, match=r"^down"):
        lowmm.moe(x, ids, shares, gate_up, gate_up)


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid", "topk_softmax"])
def test_moe_from_logits(device, scoring):
    x, logits = leaves(device, (1, 5, 64), (1, 5, 4))
    gate_up, down = weights(device, 4, 64, 64)[1], weights(device, 4, 64, 32)[1]
    routing = lowmm.Routing(2, scoring, renormalize=scoring == "sigmoid", scale=2.0)
    ids, chosen = lowmm.route(logits, routing)
    assert error(chosen, lowmm.route(logits.detach(), routing)[1]) < 1e-5
    expected = dense_moe(x[0], torch.zeros_like(logits).scatter(2, ids.long(), chosen)[0], gate_up, down)
    check(lowmm.moe(x, logits, routing, gate_up, down), expected[None], (x, logits))


def chain(x, w, experts, down):
    ids = torch.arange(2, device=x.device).expand(x.shape[0], 2)
    y = lowmm.linear(
        lowmm.linear(x, w, residual=x), w, norm=lowmm.RmsNorm(x[0], 1e-5), act="silu", residual=x
    )
    return lowmm.moe(lowmm.grouped_gemm(y, experts, m_sizes=ids[0] + 1), ids, x[:, :2], experts, down)


def test_compiled_and_with_no_copy_of_the_weights(device):
    torch.compiler.reset()
    (x,) = leaves(device, (5, 64))
    packed = [weights(device, *shape)[0] for shape in ((64, 64), (2, 64, 64), (2, 64, 32))]
    packed[1] = packed[1].unpack()
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        expected = chain(x, *packed)
    assert max(sizes) < 64 * 32
    torch._dynamo.mark_dynamic(x, 0)
    compiled = torch.compile(chain, fullgraph=True, backend="aot_eager")
    check(compiled(x, *packed), expected, [x])


def test_a_refusal_names_its_cause():
    (x,), w = leaves("cpu", (4, 32)), torch.randn(4, 32)
    for cause, result in (
        ("weights require", lowmm.linear(x, lowmm.quantize(x, "fp8_row"))),
        ("quantized already", lowmm.gemm(lowmm.quantize(x, "fp8_row"), w)),
        ("writes `out`", lowmm.gemm(x, w, out=torch.empty(4, 4))),
    ):
        with pytest.raises(RuntimeError, match=cause):
            result.sum().backward()
