"""opcheck, torch.compile, streams and CUDA graphs."""

import pytest
import torch
from oracle import same_bits
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import lowmm


def every_operator(x, w, experts, ids, video, filter):
    packed = lowmm.pack(lowmm.cat([lowmm.quantize(w, "int4z_g32"), lowmm.quantize(-w, "int4z_g32")]), "bf16")
    stacked = lowmm.stack([lowmm.quantize(expert, "fp8_row") for expert in experts])
    rows, norm = x.flatten(0, 1), lowmm.RmsNorm(w[0], 1e-5)
    return [
        lowmm.dequantize(packed.unpack()),
        lowmm.gemm(x, packed),
        lowmm.linear(rows, w, out=rows.new_empty(len(rows), 16)),
        lowmm.linear(x, packed, norm=norm, act="silu_mul", residual=x[..., :16], out_dtype=torch.float16),
        lowmm.linear(lowmm.rms_norm(x, norm, "fp8_tensor", residual=x), w),
        lowmm.gemm(lowmm.quantize(x, "fp8_row", scale_ub=3.0), lowmm.quantize(w, "fp8_block"), w[:, 0]),
        lowmm.gemm(lowmm.quantize(x, "nvfp4"), lowmm.quantize(w, "mxfp4")),
        lowmm.grouped_gemm(rows, stacked, group_ids=ids[..., 0].flatten().sort().values),
        *lowmm.grouped_gemm([rows, w], [w, rows]),
        lowmm.moe(x, ids, x[..., :2], stacked, experts[..., :32], activations="fp8_row"),
        lowmm.moe(x, x[..., :4], lowmm.Routing(2), stacked, experts, act="gelu", residual=x),
        *lowmm.route(x, lowmm.Routing(3, "sigmoid", bias=w[0], groups=4, top_groups=2)),
        lowmm.conv3d(video, filter, padding=((1, 0), 1, 1)),
        lowmm.conv3d(
            lowmm.quantize(video, "fp8_tensor"), lowmm.pack(lowmm.quantize(filter, "fp8_row"), "fp8_tensor")
        ),
    ]


def inputs(device, tokens=3):
    shapes = [(2, tokens, 64), (16, 64), (4, 64, 64), (1, 16, 3, 4, 5), (8, 16, 2, 3, 3)]
    x, w, experts, video, filter = (torch.randn(shape, device=device).bfloat16() for shape in shapes)
    return x, w, experts, torch.randint(0, 4, (2, tokens, 2), device=device), video, filter


def assert_same(actual, expected):
    for i, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert same_bits(got, wanted) and got.stride() == wanted.stride(), i


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_opcheck(device):
    calls = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "lowmm":
                calls[operator] = args
            return operator(*args, **(kwargs or {}))

    def as_bytes(tensor):
        return tensor.view(torch.uint8) if tensor.dtype == torch.float8_e4m3fn else tensor

    layer = torch.nn.Linear(64, 16, bias=False, device=device)
    lowmm.quantize_model(layer, "fp8_row")
    with Recorder():
        every_operator(*inputs(device))
        layer(torch.randn(2, 3, 64, device=device))
    names = {"quantize", "dequantize", "pack", "unpack", "gemm", "grouped_gemm", "gemm_list", "moe", "conv3d"}
    assert {operator._opname for operator in calls} == names | {
        "linear",
        "linear_out",
        "route",
        "linear_general",
        "rms_norm",
    }
    for operator, args in calls.items():
        # Its check of the schema calls allclose, which torch lacks for FP8. Operators also take FP8 as bytes.
        torch.library.opcheck(operator, tree_map_only(torch.Tensor, as_bytes, args))
        torch.library.opcheck(operator, args, test_utils="test_faketensor")


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_full_graph_of_every_operator(device, backend):
    compiled = torch.compile(every_operator, fullgraph=True, backend=backend)
    arguments = inputs(device)
    assert_same(compiled(*arguments), every_operator(*arguments))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_value_written_through_out_arrives(device, backend):
    def write(a, w, buffer):
        lowmm.gemm(lowmm.quantize(a, "fp8_row"), w, out=buffer[:, :16], accumulate=True)

    w = lowmm.pack(lowmm.quantize(torch.ones(16, 32, device=device), "fp8_row"), "fp8_row")
    compiled = torch.compile(write, fullgraph=True, backend=backend, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for m in (3, 70):
            buffer = torch.ones(m, 24, device=device)
            compiled(torch.ones(m, 32, device=device), w, buffer)
            torch.testing.assert_close(buffer.cpu(), torch.tensor([33.0] * 16 + [1.0] * 8).expand(m, 24))


def test_tensors_are_built_and_split_in_a_graph_of_any_size():
    def halves(data, scales):
        q = lowmm.QuantizedTensor("int8_row", data.shape, data, scales).to("cpu")
        return [lowmm.dequantize(half) for half in q.chunk(2)]

    compiled = torch.compile(halves, fullgraph=True, backend="eager", dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (6, 10):
            parts = torch.ones(rows, 32, dtype=torch.int8), torch.rand(rows, 1)
            assert_same(compiled(*parts), halves(*parts))


def test_weights_of_several_shapes_are_packed_in_a_graph():
    compiled = torch.compile(
        lambda w: lowmm.dequantize(lowmm.pack(w, "bf16")), fullgraph=True, backend="aot_eager"
    )
    for shape in ((6, 32), (9, 32), (20, 48)):
        w = torch.randn(shape)
        assert torch.equal(compiled(w), w)


def joined(a, b):
    return lowmm.dequantize(lowmm.cat([a, b]))


def test_a_graph_compares_global_scales_each_time_it_runs(device):
    w = torch.randn(4, 32, device=device)
    a, equal, unequal = (lowmm.quantize(factor * w, "nvfp4") for factor in (1, -1, 2))
    compiled = torch.compile(joined, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(a, equal), joined(a, equal))
    with pytest.raises(ValueError, match=r"^tensors: have different global scales"):
        compiled(a, unequal)


def test_equal_global_scales_join_in_a_captured_graph(gpu):
    a = lowmm.quantize(torch.randn(4, 32, device=gpu), "nvfp4")
    expected, graph = joined(a, a), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = joined(a, a)
    graph.replay()
    assert torch.equal(result, expected)


def test_a_compiled_model_runs_forwards_and_backwards(device):
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)).to(device)
    lowmm.quantize_model(model, "fp8_row")
    x = torch.randn(2, 3, 64, device=device, requires_grad=True)
    out = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
    assert torch.equal(out, model(x))
    assert torch.allclose(*[torch.autograd.grad(y.sum(), x)[0] for y in (out, model(x))])


def test_a_captured_graph_follows_its_inputs(gpu):
    arguments = inputs(gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = every_operator(*arguments)
    for argument, new in zip(arguments, inputs(gpu), strict=True):
        argument.copy_(new)
    graph.replay()
    assert_same(results, every_operator(*arguments))


def test_the_compilers_own_graphs(gpu):
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 64)).to(gpu, torch.bfloat16)
    lowmm.quantize_model(model, "bf16:int4_g128")
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    with torch.no_grad():
        for _ in range(4):
            x = torch.randn(4, 256, device=gpu).bfloat16()
            assert torch.equal(compiled(x), model(x))


def test_work_goes_to_the_current_stream(gpu):
    a, w = torch.zeros(4, 64, device=gpu), torch.ones(8, 64, device=gpu)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        out = lowmm.gemm(a.fill_(1), w)
    torch.cuda.synchronize()
    assert out.eq(64).all()
