"""route() against transformers' routers, and moe() with all that a model's expert layer has."""

import runpy
from pathlib import Path

import pytest
import torch
import transformers
from oracle import error, operand, values
from torch.nn import functional

import lowmm

SIZES = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 4}
GROUPS = {"n_routed_experts": 24, "n_group": 6, "topk_group": 2, "routed_scaling_factor": 2.5}
GROUPED = {"groups": 6, "top_groups": 2, "scale": 2.5}

# A model's router, its settings, and the same as a Routing's.
ROUTERS = {
    "qwen3_moe": ("Qwen3MoeTopKRouter", {"num_experts": 24, "norm_topk_prob": True}, {"renormalize": True}),
    "olmoe": ("OlmoeTopKRouter", {"num_experts": 24, "norm_topk_prob": False}, {}),
    "gpt_oss": ("GptOssTopKRouter", {"num_local_experts": 24}, {"scoring": "topk_softmax"}),
    "deepseek_v2": ("DeepseekV2TopkRouter", GROUPS | {"topk_method": "group_limited_greedy"}, GROUPED),
    "deepseek_v3": ("DeepseekV3TopkRouter", GROUPS, GROUPED | {"scoring": "sigmoid", "renormalize": True}),
}


def by_expert(ids, weights):
    return weights.new_zeros(len(ids), 24).scatter(1, ids.long(), weights)


@pytest.mark.parametrize("model", ROUTERS)
@torch.no_grad()
def test_route_is_transformers_router(device, model):
    name, settings, options = ROUTERS[model]
    module = __import__(f"transformers.models.{model}.modeling_{model}", fromlist=[name])
    router = getattr(module, name)(transformers.AutoConfig.for_model(model, **SIZES, **settings)).to(device)
    for tensor in router.state_dict().values():
        tensor.normal_(std=0.3)
    logits, weights, ids = router(torch.randn(200, 32, device=device))
    routing = lowmm.Routing(4, bias=getattr(router, "e_score_correction_bias", None), **options)
    torch.testing.assert_close(by_expert(*lowmm.route(logits, routing)), by_expert(ids, weights))


@pytest.mark.parametrize("tokens", [(), (1,), (2, 7), (70,)])
@pytest.mark.parametrize("act", ["silu_mul", "relu2"])
def test_a_whole_layer_from_logits(device, tokens, act):
    x = torch.randn(*tokens, 128, device=device).bfloat16()
    logits, gates = torch.randn(*tokens, 8, device=device), torch.rand(*tokens, 1, device=device)
    expert_map = torch.tensor([-1, -1, -1, -1, 3, 2, 1, 0], device=device)
    rows = (256 if act == "silu_mul" else 128, 128)
    gate_up, down = (operand(torch.randn(5, n, 128, device=device) / 8, "int4_g128") for n in rows)
    routing = lowmm.Routing(3, renormalize=True)
    options = {"act": act, "expert_map": expert_map, "shared_experts": 1, "shared_weights": gates}
    packed = [lowmm.pack(w, "bf16") for w in (gate_up, down)]
    out = lowmm.moe(x, logits, routing, *packed, residual=x, **options)

    weights, ids = values(logits).softmax(-1).topk(3)
    shares = torch.zeros_like(values(logits)).scatter(-1, ids, weights / weights.sum(-1, keepdim=True))
    shares = torch.cat([shares[..., 4:].flip(-1), values(gates)], -1)
    inner = torch.einsum("...h,enh->...en", values(x), values(gate_up))
    inner = functional.silu(inner[..., :128]) * inner[..., 128:] if act == "silu_mul" else inner.relu() ** 2
    assert error(out, values(x) + torch.einsum("...e,...ei,ehi->...h", shares, inner, values(down))) < 0.01
    in_place = x.clone()
    lowmm.moe(x, *lowmm.route(logits, routing), *packed, residual=in_place, out=in_place, **options)
    assert torch.equal(in_place, out)


@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        (ValueError, "act", {"act": "swish"}),
        (ValueError, "swiglu", {"act": "gelu_mul", "swiglu": "clamped"}),
        (ValueError, "limit", {"act": "gelu_mul", "limit": 3}),
        (ValueError, "residual", {"residual": torch.ones(8)}),
        (TypeError, "expert_map", {"expert_map": torch.ones(4)}),
        (ValueError, "expert_map", {"expert_map": torch.arange(5)}),
        (ValueError, "logits", {"shared_experts": 1}),
        (ValueError, "shared_weights", {"shared_weights": torch.ones(3)}),
    ],
)
def test_bad_options_are_refused_by_name(kind, name, options):
    with pytest.raises(kind, match=f"^{name}:"):
        lowmm.moe(
            torch.ones(2, 8),
            torch.ones(2, 4),
            lowmm.Routing(2),
            torch.ones(4, 6, 8),
            torch.ones(4, 8, 3),
            **options,
        )


def test_both_inputs_of_the_measuring_script_do_the_same_work(device):
    script = runpy.run_path(str(Path(__file__).parents[1] / "measure/experts.py"))
    model = script["Model"](4, 8, 3, 128, 128)
    weights = script["packed_experts"](model, "bf16:mxfp4", str(device))
    logits = script["draw_logits"](model, 9, True, str(device))
    from_ids, from_logits = (
        script["layer_calls"](model, weights, logits, given)[0]() for given in (False, True)
    )
    assert from_ids.any() and error(from_logits, from_ids) < 4e-3
