"""What calls take from the host's and the device's memory."""

import contextlib
import ctypes
import gc

import pytest
import torch
from operators import CALLS, tensors
from oracle import error

import lowmm

MIB = 2**20


class Mallinfo2(ctypes.Structure):
    """glibc's counts. The fifth is the bytes in mapped blocks, and the eighth those in use on the heap."""

    _fields_ = (("counts", ctypes.c_size_t * 10),)


def host_bytes_per_call(call, calls=300):
    """The least growth of malloc's memory in three rounds, since caches grow now and then."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Mallinfo2
    growth = []
    for _ in range(3):
        before = mallinfo2().counts
        for _ in range(calls):
            call()
        gc.collect(0)
        after = mallinfo2().counts
        growth.append(after[4] + after[7] - before[4] - before[7])
    return min(growth) / calls


@pytest.mark.parametrize("name", CALLS)
def test_an_operator_leaks_no_host_memory(name):
    values = tensors("cpu")
    assert host_bytes_per_call(lambda: CALLS[name](values)) < 8


def test_layers_and_refused_calls_leak_no_host_memory():
    layer, x = torch.nn.Linear(32, 8), torch.randn(2, 32)
    lowmm.quantize_model(layer, "fp8_row")

    def refused():
        with contextlib.suppress(ValueError):
            lowmm.gemm(x, layer.quantized.operand(), x[0])
            pytest.fail("a bias of the wrong size was taken")

    assert host_bytes_per_call(lambda: layer(x)) < 8
    assert host_bytes_per_call(refused) < 8


def test_a_result_that_no_memory_holds(device):
    with pytest.raises(torch.OutOfMemoryError, match=r"^weights: out of memory"):
        lowmm.pack(torch.ones((), device=device).expand(2**24, 2**24), "fp32")


def test_a_workspace_that_no_memory_holds():
    x, experts = torch.ones(2, 2**16), torch.ones(()).expand(1, 2**17, 2**16)
    ids, shares = (torch.zeros((), dtype=dtype).expand(2, 2**29) for dtype in (torch.int32, torch.float32))
    with pytest.raises(torch.OutOfMemoryError, match=r"^workspace: out of memory"):
        lowmm.moe(x, ids, shares, experts, experts[:, : 2**16])


def test_empty_problems_need_no_plan(device):
    x, w = torch.ones(4, 64, device=device), torch.ones(2, 64, 64, device=device)
    ids = torch.zeros(4, dtype=torch.int32, device=device)
    assert lowmm.gemm(x[:0], x).shape == lowmm.grouped_gemm([x[:0]], [x])[0].shape == (0, 4)
    assert not lowmm.grouped_gemm(x, w[:0], m_sizes=ids[:0]).any()
    assert lowmm.grouped_gemm(x[:0], w, group_ids=ids[:0], scatter=ids[:0], out=x.clone()).eq(1).all()
    assert lowmm.moe(x[:0], ids[:0, None], x[:0, :1], w, w[..., :32]).shape == (0, 64)


def peak_bytes(call):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


@contextlib.contextmanager
def only_free(size):
    """Lets torch's allocator hand out about that many more bytes."""
    gc.collect()
    torch.cuda.empty_cache()
    # The limit does not cover free parts of segments that are in use, so they are filled.
    blocks = [block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]]
    gaps = sorted((block["size"] for block in blocks if block["state"] == "inactive"), reverse=True)
    filling = [torch.empty(gap, dtype=torch.uint8, device="cuda") for gap in gaps if gap > MIB]
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        filling.clear()


def int4_weights(shape, gpu):
    data = torch.randint(256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8, device=gpu)
    scales = torch.full((*shape[:-1], shape[-1] // 128), 2**-8, dtype=torch.bfloat16, device=gpu)
    return lowmm.pack(lowmm.QuantizedTensor("int4_g128", shape, data, scales), "bf16")


def test_a_head_at_129_tokens_takes_no_room_for_a_copy_of_its_weights(gpu):
    w, x = int4_weights((128256, 4096), gpu), torch.randn(129, 4096, device=gpu).bfloat16()
    assert peak_bytes(lambda: lowmm.gemm(x, w)) < 256 * MIB  # the weights in BF16 are 1002 MiB


def test_a_linear_layer_takes_only_its_plans_workspace(gpu):
    w, x = int4_weights((16384, 4096), gpu), torch.randn(1, 4096, device=gpu).bfloat16()
    for _ in range(2):  # the second call remembers the size
        assert (
            peak_bytes(lambda: lowmm.linear(x, w, norm=lowmm.RmsNorm(x[0], 1e-5), act="silu_mul")) < 16 * MIB
        )


def test_a_plan_with_less_workspace_serves_when_memory_is_short(gpu):
    x, w = torch.randn(8192, 8192, device=gpu).bfloat16(), int4_weights((8192, 8192), gpu)
    expected, out = torch.empty_like(x), torch.empty_like(x)
    if peak_bytes(lambda: lowmm.gemm(x, w, out=expected)) < 64 * MIB:
        pytest.skip("this GPU's best plan converts no weights")
    with only_free(32 * MIB):
        assert peak_bytes(lambda: lowmm.gemm(x, w, out=out)) <= 32 * MIB
    assert error(out[::64], expected[::64]) < 1e-2


def test_no_plan_fits(gpu):
    x = torch.randn(32768, 1024, device=gpu).bfloat16()
    ids = torch.zeros(len(x), 2, dtype=torch.int32, device=gpu)
    operands = (
        x,
        ids,
        x[:, :2].float(),
        int4_weights((2, 256, 1024), gpu),
        int4_weights((2, 1024, 128), gpu),
    )
    layer = torch.nn.Linear(1024, 1024, device=gpu, dtype=torch.bfloat16)
    lowmm.quantize_model(layer, "bf16:int4_g128")
    expected, out = lowmm.moe(*operands), torch.zeros_like(x)
    with only_free(8 * MIB):
        with pytest.raises(torch.OutOfMemoryError, match=r"^workspace: out of memory"):
            lowmm.moe(*operands, out=out)  # every plan keeps 128 MiB of gathered rows
        with pytest.raises(torch.OutOfMemoryError, match=r"^out: out of memory"):
            layer(x)
    assert not out.any() and torch.equal(lowmm.moe(*operands, out=out), expected)
