"""A fused model computes, shows to hooks, saves and loads what the unfused one does, in fewer calls."""

import copy
import gc
import io
from collections import Counter

import pytest
import tiny
import torch
import transformers
from oracle import error, same_bits
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.models.llama import modeling_llama
from transformers.utils.deprecation import deprecate_kwarg

import lowmm


def pair(name="llama", kernel="fp32:int4z_g32", dtype=torch.float32, **settings):
    """The same model, fused and not."""
    fused = tiny.architecture(name, **settings).to(dtype)
    unfused = copy.deepcopy(fused)
    assert lowmm.quantize_model(fused, kernel).fused
    assert not lowmm.quantize_model(unfused, kernel, fuse=False).fused
    return fused, unfused


def operators(model):
    counts = Counter()

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            counts[operator.name().partition(".")[0]] += 1
            return operator(*args, **(kwargs or {}))

    with Watcher():
        tiny.logits(model)
    return counts


def agree(fused, unfused, most=1e-5):
    return tiny.token_error(tiny.logits(fused), tiny.logits(unfused)) < most


@pytest.mark.parametrize(
    ("kernel", "most"), [("bf16:int4_g128", 0.02), ("fp8_row", 0.1), ("fp8_tensor", 0.1)]
)
def test_a_llama_layer_is_four_calls(device, kernel, most):
    fused, unfused = (model.to(device) for model in pair("llama", kernel, torch.bfloat16))
    counts = operators(fused)
    assert {name: count for name, count in counts.items() if "lowmm" in name} == {"lowmm::linear": 8}
    assert counts["aten::rsqrt"] == 1 and not counts["aten::silu"]
    assert agree(fused, unfused, most)


@pytest.mark.parametrize(
    ("name", "settings", "linears"),
    [
        ("qwen3_moe", {"norm_topk_prob": True}, 3),
        ("mixtral", {"hidden_act": "gelu"}, 3),
        ("gpt_oss", {}, 3),
        ("minimax_m2", {}, 3),
        ("qwen2_moe", {}, 3),
        ("qwen2_moe", {"shared_expert_intermediate_size": 96}, 5),
        ("glm4_moe", {"first_k_dense_replace": 0, "routed_scaling_factor": 2.446}, 3),
    ],
)
def test_a_mixture_routes_inside_one_call(device, name, settings, linears):
    fused, unfused = (model.to(device) for model in pair(name, num_hidden_layers=1, **settings))
    counts = operators(fused)
    assert (counts["lowmm::moe"], counts["lowmm::linear"], counts["aten::topk"]) == (1, linears, 0)
    assert agree(fused, unfused)


def test_a_router_of_another_kind_stays():
    fused, unfused = pair("phimoe")  # SparseMixer
    assert not operators(fused)["lowmm::route"] and operators(fused)["aten::max"] and agree(fused, unfused)


def test_the_report_says_what_was_fused():
    report = lowmm.quantize_model(tiny.architecture("llama"), "fp8_row")
    assert report.fused["model.layers.1"] == (
        "input_layernorm + self_attn + residual, post_attention_layernorm + mlp + residual"
    )
    assert report.fused["model.layers.1.self_attn"] == "q_proj + k_proj + v_proj"
    assert "gate_proj + up_proj + silu_mul: model.layers.0.mlp and 1 more" in str(report)


@pytest.mark.parametrize("name", ["llama", "qwen2_moe"])
def test_a_hook_on_any_module_sees_what_it_would_unfused(name):
    fused, unfused = pair(name, num_hidden_layers=1)
    for key, layer in unfused.model.layers[0].named_modules():
        if isinstance(layer, lowmm.nn.StoredWeight):
            continue
        seen = []
        for model in (fused, unfused):
            seen.append(values := [])

            def watch(_, args, kwargs, result, values=values):
                values += [(*args, *kwargs.values())[0], result[0] if isinstance(result, tuple) else result]

            with model.model.layers[0].get_submodule(key).register_forward_hook(watch, with_kwargs=True):
                tiny.logits(model)
        assert all(error(*values) < 1e-5 for values in zip(*seen, strict=True)), key


def test_what_changes_after_fusing_takes_effect(monkeypatch):
    def scaled(forward):
        return lambda *args, **kwargs: 2 * forward(*args, **kwargs)

    changes = [
        lambda layer: setattr(layer.mlp, "act_fn", nn.Tanh()),
        lambda layer: setattr(layer, "input_layernorm", nn.Identity()),
        lambda layer: setattr(layer, "mlp", nn.Identity()),
        lambda layer: setattr(layer.mlp, "forward", scaled(layer.mlp.forward)),
        lambda layer: setattr(layer.self_attn, "v_proj", nn.Sequential(layer.self_attn.v_proj, nn.Tanh())),
        lambda layer: layer.self_attn.v_proj.weight.mul_(2),
        lambda layer: layer.self_attn.v_proj.bias.data.add_(1),
        lambda layer: layer.post_attention_layernorm.weight.data.mul_(2),
    ]
    models = pair("qwen2")
    for change in changes:
        fused, unfused = copy.deepcopy(models)
        for model in (fused, unfused):
            change(model.model.layers[0])
        assert agree(fused, unfused) and not agree(fused, models[0], 1e-3)
    models = pair("llama")
    for kind in (modeling_llama.LlamaMLP, modeling_llama.LlamaRMSNorm):
        monkeypatch.setattr(kind, "forward", scaled(kind.forward))
        assert agree(*models)


def test_dropout_autocast_and_an_fp32_norm_are_not_fused_away():
    outputs = []
    for model in pair("gpt2", resid_pdrop=0.5):
        torch.manual_seed(1)
        outputs.append(tiny.logits(model.train()))
    assert error(*outputs) < 1e-5
    with torch.autocast("cpu", torch.bfloat16):
        assert agree(*pair("llama"), 1e-3)
    models = pair("llama", "bf16:int4_g32", torch.bfloat16)
    for model in models:
        for layer in model.model.layers:
            layer.post_attention_layernorm.float()
        model.model.norm.register_forward_hook(lambda *call: call[-1].bfloat16())
    assert agree(*models, 0.02)


def test_recorded_outputs():
    options = {"output_hidden_states": True, "output_attentions": True, "output_router_logits": True}
    fused, unfused = pair("qwen3_moe", attn_implementation="eager")
    before = operators(fused)
    with torch.no_grad():
        ours, theirs = (model(tiny.TOKENS, **options) for model in (fused, unfused))
    assert operators(fused) == before
    for name in ("hidden_states", "attentions", "router_logits"):
        assert ours[name] and all(error(*each) < 1e-4 for each in zip(ours[name], theirs[name], strict=True))


@pytest.mark.parametrize("kernel", ["bf16:int4z_g32", "fp8_tensor", "fp8_group:fp8_block", "mxfp4", "bf16"])
def test_joined_layers_keep_their_state_dict(device, kernel):
    fused, unfused = (model.to(device) for model in pair("qwen2", kernel))
    assert same_bits(fused.state_dict(), unfused.state_dict())
    other = pair("qwen2", kernel)[0].to(device)
    addresses = [buffer.data_ptr() for buffer in other.buffers()]
    other.load_state_dict(unfused.state_dict())
    assert addresses == [buffer.data_ptr() for buffer in other.buffers()]
    assigned, reformatted = copy.deepcopy(other), pair("qwen2", "int8_row")[0].to(device)
    assigned.load_state_dict(unfused.state_dict(), assign=True)
    reformatted.load_state_dict(unfused.state_dict())
    torch.save(fused, file := io.BytesIO())
    file.seek(0)
    for each in (other, assigned, reformatted, torch.load(file, weights_only=False)):
        assert torch.equal(tiny.logits(each), tiny.logits(fused)) and operators(each) == operators(fused)


def test_joined_layers_that_load_unlike_scales():
    def with_scales(model, scales):
        prefix = "model.layers.0.self_attn.{}_proj.quantized.input_scale"
        extras = {prefix.format(name): torch.tensor(scale) for name, scale in zip("qkv", scales, strict=True)}
        model.load_state_dict(model.state_dict() | extras)

    fused, unfused = pair("llama", "fp8_tensor", num_hidden_layers=1)
    with_scales(fused, [0.01] * 3)
    address = fused.model.layers[0].self_attn.q_proj.quantized.joined.packed.data_ptr()
    for scales in ([0.001, 0.01, 0.002], [0.002] * 3):
        for model in (fused, unfused):
            with_scales(model, scales)
        assert agree(fused, unfused, 1e-3) and same_bits(fused.state_dict(), unfused.state_dict())
    assert fused.model.layers[0].self_attn.q_proj.quantized.joined.packed.data_ptr() == address
    assert operators(fused)["lowmm::linear"] == 4


def test_joined_weights_are_kept_once_and_freed_at_once(device):
    fused, unfused = (model.to(device) for model in pair())
    assert fused.get_memory_footprint() == unfused.get_memory_footprint()
    layer, x = fused.model.layers[0].self_attn.k_proj, torch.randn(3, 128, device=device)
    assert error(lowmm.linear(x, layer.quantized), layer(x)) < 1e-5
    alive = torch.multiprocessing.reductions.StorageWeakRef(layer.quantized.joined.packed.untyped_storage())
    gc.disable()
    try:
        del fused, layer
        assert alive.expired()
    finally:
        gc.enable()


def test_generating_with_a_static_cache_compiles_whole(device):
    torch.compiler.reset()
    fused, unfused = (model.to(device) for model in pair("glm4_moe"))
    fused(tiny.TOKENS.to(device), output_hidden_states=True)  # which leaves hooks
    options = {"backend": "aot_eager", "mode": None} if device.type == "cpu" else {}
    config = transformers.CompileConfig(fullgraph=True, **options)
    config._compile_all_devices = True
    prompt, settings = tiny.TOKENS[:1].to(device), {"max_new_tokens": 6, "do_sample": False}
    compiled = fused.generate(prompt, cache_implementation="static", compile_config=config, **settings)
    assert torch.equal(compiled, unfused.generate(prompt, **settings))


class Child(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.out = (nn.Linear(32, 32) for _ in range(3))

    def forward(self, x, other=None):
        y = self.a(x).sin() + self.b(x) + (0 if other is None else other)
        return self.out(y)


class ReadsItsInput(Child):
    def forward(self, x, other=None):
        y = self.a(x) * self.b(x)
        return self.out(y + x)


class WritesItsInput(Child):
    def forward(self, x, other=None):
        first = self.a(x)
        x.mul_(2)
        return self.out(first + self.b(x))


class Branches(Child):
    def forward(self, x, other=None):
        y = self.a(x)
        if other is None:
            return self.b(x) + y
        return self.out(y)


class ReusesItsResult(Child):
    def forward(self, x, other=None):
        y = self.out(self.a(x).sin() + self.b(x))
        return y + y


class RenamesAKeyword(Child):
    @deprecate_kwarg("other", "99", new_name="term")
    def forward(self, x, term=0):
        return self.out(self.a(x) * self.b(x) + term)


class Block(nn.Module):
    def __init__(self, child):
        super().__init__()
        self.norm, self.child = nn.RMSNorm(32, 1e-5), child

    def forward(self, h):
        residual = h
        h = self.norm(h)
        h = self.child(h)
        h = residual + h
        return h


class PassesTheNormTwice(Block):
    def forward(self, h):
        residual = h
        h = self.norm(h)
        h = self.child(h, other=h)
        h = residual + h
        return h


class ReusesTheNorm(Block):
    def forward(self, h):
        normed = self.norm(h)
        h = self.child(normed)
        h = normed + h
        return h


class Broadcasts(Block):
    def forward(self, h):
        residual = h[:1]
        h = self.norm(h)
        h = self.child(x=h)
        h = h + residual
        return h


@pytest.mark.parametrize("block", [Block, PassesTheNormTwice, ReusesTheNorm, Broadcasts])
@pytest.mark.parametrize(
    "child", [Child, ReadsItsInput, WritesItsInput, Branches, ReusesItsResult, RenamesAKeyword]
)
@torch.no_grad()
def test_code_that_only_resembles_a_block(monkeypatch, block, child):
    model, x = block(child()), 3 * torch.randn(4, 32)
    assert not lowmm.quantize_model(model, "fp32").fused  # it is no library's
    expected = model(x)
    for kind in (block, child):
        monkeypatch.setattr(kind.forward, "__module__", "transformers_modules.remote")
    assert lowmm.quantize_model(model, "fp32").fused[""]
    assert error(model(x), expected) < 1e-5
