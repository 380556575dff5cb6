"""grouped_gemm and moe."""

import pytest
import torch
from oracle import error, operand, values

import lowmm

SIZES = [3, 0, 20, 1]
KERNELS = [("bf16", "bf16"), ("bf16", "int4_g32"), ("fp8_group", "fp8_block")]


@pytest.mark.parametrize(("a_format", "w_format"), KERNELS)
@pytest.mark.parametrize("layout", ["m_sizes", "offsets", "group_ids"])
def test_rows_end_to_end(device, a_format, w_format, layout):
    a = operand(torch.randn(sum(SIZES) + 2, 128, device=device), a_format)
    w, bias = operand(torch.randn(4, 48, 128, device=device), w_format), torch.randn(4, 48, device=device)
    sizes = torch.tensor(SIZES)
    ids = torch.arange(4).repeat_interleave(sizes)
    groups = {
        "m_sizes": sizes,
        "offsets": sizes.cumsum(0).int(),
        "group_ids": torch.cat([ids, torch.tensor([-1, -1])]),
    }
    expected = (values(w)[ids] @ values(a)[:-2, :, None])[..., 0] + values(bias)[ids]
    for weights in (w, lowmm.pack(w, a_format)):
        out = lowmm.grouped_gemm(a, weights, bias, **{layout: groups[layout].to(device)})
        assert error(out[:-2], expected) < 4e-3 and not out[-2:].any()


def test_masked_scattered_and_along_k(device):
    sizes = torch.tensor(SIZES, device=device)
    a, w = torch.randn(4, 24, 32, device=device), torch.randn(4, 8, 32, device=device)
    out = lowmm.grouped_gemm(a, w, masked_m=sizes, out=torch.full((4, 24, 8), 7.0, device=device))
    kept = (torch.arange(24) < sizes.cpu()[:, None])[..., None]
    assert error(out, torch.where(kept, values(a) @ values(w).mT, 7)) < 1e-5

    places = torch.arange(24, device=device) % 5
    out = lowmm.grouped_gemm(a[0], w, m_sizes=sizes, scatter=places, out=torch.ones(5, 8, device=device))
    rows = torch.cat([part @ values(w[g]).T for g, part in enumerate(values(a[0]).split(SIZES))])
    assert error(out, torch.ones(5, 8).double().index_add(0, places.cpu(), rows)) < 1e-5

    dy, x = a[0], a[1, :, :8]
    expected = [p.T @ q for p, q in zip(values(dy).split(SIZES), values(x).split(SIZES), strict=True)]
    assert error(lowmm.grouped_gemm(dy.T, x.T, k_sizes=sizes), torch.stack(expected)) < 1e-5


def test_a_list_of_gemms(device):
    shapes = [(3, 16, 32), (1, 5, 65)]
    a = [torch.randn(m, k, device=device).bfloat16() for m, _, k in shapes]
    w = [lowmm.quantize(torch.randn(n, k, device=device), "int4z_g32") for _, n, k in shapes]
    bias = [torch.randn(n, device=device) for _, n, _ in shapes]
    for i, out in enumerate(lowmm.grouped_gemm(a, w, bias)):
        assert error(out, values(a[i]) @ values(w[i]).T + values(bias[i])) < 6e-3


def experts_by_torch(x, ids, shares, gate_up, down, gate, biases=(0, 0)):
    x, shares, gate_up, down = map(values, (x, shares, gate_up, down))
    ids = ids.cpu()
    first, second = (values(bias)[ids] if torch.is_tensor(bias) else 0 for bias in biases)
    hidden = gate((gate_up[ids] @ x[..., None, :, None])[..., 0] + first)
    return (((down[ids] @ hidden[..., None])[..., 0] + second) * (shares * (ids >= 0))[..., None]).sum(-2)


def swiglu(rows):
    gate, up = rows.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def routing(device, *tokens):
    return torch.randint(-1, 4, (*tokens, 2), device=device), torch.rand(*tokens, 2, device=device)


@pytest.mark.parametrize(("a_format", "w_format"), KERNELS)
def test_moe(device, a_format, w_format):
    x = torch.randn(5, 2, 128, device=device).bfloat16().transpose(0, 1)
    gate_up, down = (operand(torch.randn(4, n, 128, device=device) / 8, w_format) for n in (256, 128))
    ids, shares = routing(device, 2, 5)
    packed = [lowmm.pack(w, a_format) for w in (gate_up, down)]
    out = lowmm.moe(x, ids, shares, *packed, activations=a_format)
    assert out.dtype == torch.bfloat16
    assert error(out, experts_by_torch(x, ids, shares, gate_up, down, swiglu)) < (
        0.01 if a_format == "bf16" else 0.08
    )


def test_moe_as_gpt_oss_has_it(device):
    def clamped(rows):
        gate, up = rows[..., 0::2].clamp(max=3), rows[..., 1::2].clamp(-3, 3)
        return gate * torch.sigmoid(1.5 * gate) * (up + 1)

    x, gate_up, down, *biases = (
        torch.randn(s, device=device) for s in ((6, 32), (4, 48, 32), (4, 32, 24), (4, 48), (4, 32))
    )
    ids, shares = routing(device, 6)
    options = {"swiglu": "clamped", "interleaved": True, "alpha": 1.5, "limit": 3, "accumulate": True}
    out = lowmm.moe(
        x,
        ids,
        shares,
        gate_up,
        down,
        gate_up_bias=biases[0],
        down_bias=biases[1],
        out=torch.ones_like(x),
        **options,
    )
    assert error(out, 1 + experts_by_torch(x, ids, shares, gate_up, down, clamped, biases)) < 1e-4
