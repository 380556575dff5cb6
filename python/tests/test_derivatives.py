"""A forward pass works with autograd on, and no derivative is dropped in silence."""

import copy
import gc
import weakref

import pytest
import torch
from operators import CALLS, WRITERS, names_read, tensors
from oracle import same_bits
from torch.autograd import forward_ad

import lowmm


def refused():
    return pytest.raises(RuntimeError, match="for inference")


def float_inputs(call, values):
    return [name for name in names_read(call, values) if values[name].is_floating_point()]


def with_out(name, values):
    shape = WRITERS[name](values).shape

    def call(t):
        out = t["x"].new_zeros(shape)
        WRITERS[name](t, out=out)
        return out

    return call


def check_backward(call, values, names):
    expected = call(values)
    for name in names:
        leaf = values[name].clone().requires_grad_()
        for source in (leaf, 1 * leaf):
            result = call(values | {name: source})
            assert same_bits(result.detach(), expected)
            with refused():
                torch.autograd.grad(result.sum() + leaf.sum(), leaf)


# The calls that test_gradients.py covers, and those of their inputs that must be frozen.
FROZEN = {name: ["w"] for name in ("gemm", "linear", "gemm of a list", "pack")}
FROZEN |= {name: ["experts"] for name in ("batched gemm", "grouped_gemm", "moe", "moe from logits")}
FROZEN |= {"input_scale": ["w", "scale"], "route": []}


@pytest.mark.parametrize("name", CALLS)
def test_a_gradient_by_any_other_input_is_refused(device, name):
    values = tensors(device)
    inputs = float_inputs(CALLS[name], values)
    check_backward(CALLS[name], values, FROZEN.get(name, inputs))
    if FROZEN.get(name):
        with refused():
            CALLS[name](values | {key: values[key].requires_grad_() for key in inputs}).sum().backward()


@pytest.mark.parametrize("name", WRITERS)
def test_a_gradient_through_out_is_refused(device, name):
    values = tensors(device)
    check_backward(with_out(name, values), values, float_inputs(WRITERS[name], values))


@pytest.mark.parametrize("name", [*CALLS, "out"])
def test_forward_mode_is_refused(name):
    values = tensors("cpu")
    call = with_out("gemm", values) if name == "out" else CALLS[name]
    expected = call(values)
    for key in float_inputs(call, values):
        tangent = torch.ones_like(values[key])
        with forward_ad.dual_level(), torch.no_grad():
            assert same_bits(call(values), expected)
            with refused():
                call(values | {key: forward_ad.make_dual(values[key], tangent)})
        with refused():
            torch.func.jvp(lambda value, key=key: call(values | {key: value}), (values[key],), (tangent,))


def test_transforms_are_refused_only_where_they_pass_through():
    layer, x = torch.nn.Linear(8, 8).requires_grad_(False), torch.randn(2, 8)
    lowmm.quantize_model(layer, "fp8_row")
    one, func = torch.tensor(1.0), torch.func
    assert torch.allclose(func.grad(lambda s: (s * layer(2 * x)).sum())(one), layer(2 * x).sum())
    assert torch.equal(func.jvp(lambda s: s * layer(2 * x), (one,), (one,))[1], layer(2 * x))
    with refused():
        func.vmap(layer)(x.clone().requires_grad_()).sum().backward()
    for transform in (func.jacrev, func.jacfwd):
        with refused():
            transform(layer)(x)
        with refused():  # only the outer transform's variable passes through the layer
            transform(lambda x, inner=transform: inner(lambda s: s * layer(2 * x))(one))(x)


def test_out_with_a_history_of_its_own():
    x, w = torch.randn(4, 8), torch.randn(4, 8)
    leaf = torch.zeros(4, 4, requires_grad=True)
    for out in (leaf, leaf[:]):
        with pytest.raises(ValueError, match=r"^out: is a leaf"):
            lowmm.gemm(x, w, out=out)
    assert not leaf.any()
    with refused():
        lowmm.gemm(x, w, out=leaf + 1, accumulate=True).sum().backward()
    assert not lowmm.gemm(x, w, out=leaf + 1).requires_grad
    buffer = torch.zeros(4, 8)
    lowmm.gemm(x, w.requires_grad_(), out=buffer[:, :4])
    with refused():
        buffer.sum().backward()


def test_neither_a_quantized_tensor_nor_a_reused_out_keeps_a_parameter_alive():
    weight, x, out = torch.nn.Parameter(torch.randn(4, 32)), torch.randn(2, 32), torch.empty(2, 4)
    q = lowmm.quantize(weight, "int8_row")
    packed, alive = lowmm.pack(q, "fp32"), weakref.ref(weight)
    for _ in range(2):
        assert lowmm.gemm(x, packed, out=out).requires_grad
    assert same_bits(copy.deepcopy(lowmm.quantize(1 * weight, "int8_row")), q)
    lowmm.gemm(x, torch.nn.Parameter(weight.detach()), out=out)
    del weight
    gc.collect()
    assert alive() is None and not lowmm.gemm(x, packed).requires_grad


def test_a_compiled_graph_refuses_too():
    x, weight = torch.randn(4, 32), torch.randn(8, 32, requires_grad=True)
    q, orphan = (lowmm.quantize(source, "mxfp4") for source in (weight, torch.nn.Parameter(x)))
    from_a_graph = torch.compile(lowmm.quantize, fullgraph=True, backend="aot_eager")(weight, "mxfp4")
    for function in (
        lambda: lowmm.gemm(orphan, q),
        lambda: lowmm.gemm(x, from_a_graph),
        lambda: lowmm.gemm(x, lowmm.quantize(weight, "mxfp4"), out=torch.empty(4, 8)),
    ):
        result = torch.compile(function, fullgraph=True, backend="aot_eager")()
        assert torch.equal(result, function())
        with refused():
            result.sum().backward()
    with refused(), forward_ad.dual_level():
        torch.compile(lambda a: lowmm.gemm(a, x), backend="eager")(forward_ad.make_dual(x, x))
