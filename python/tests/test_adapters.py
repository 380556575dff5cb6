"""peft's adapters, added before and after quantizing."""

import copy

import peft
import pytest
import safetensors.torch
import tiny
import torch
from oracle import error, same_bits

import lowmm

TARGETS = {"target_modules": ["q_proj", "down_proj"]}
PROMPT = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 3, "encoder_hidden_size": 16}
CONFIGS = {
    "lora": lambda: peft.LoraConfig(**TARGETS, init_lora_weights=False),
    "dora": lambda: peft.LoraConfig(**TARGETS, use_dora=True),
    "modules_to_save": lambda: peft.LoraConfig(**TARGETS, modules_to_save=["o_proj"]),
    "vera": lambda: peft.VeraConfig(**TARGETS, r=8),
    "p_tuning": lambda: peft.PromptEncoderConfig(**PROMPT),
    "prefix": lambda: peft.PrefixTuningConfig(**PROMPT, prefix_projection=True),
}


def quantize_and_compare(model, base_layers, run=tiny.logits):
    """Converts without rounding, and checks that only the base model's layers change."""
    expected = run(model)
    report = lowmm.quantize_model(model, "fp32")
    assert all(model.get_submodule(name) in base_layers for name in report.converted)
    assert tiny.token_error(run(model), expected) < 1e-4
    return report


@pytest.mark.parametrize("kind", CONFIGS)
def test_only_the_base_model_is_converted(tmp_path, kind):
    base = tiny.language_model("llama")
    base_layers = set(base.modules())
    model = peft.get_peft_model(base, CONFIGS[kind]()).eval()
    model.save_pretrained(tmp_path / "before")
    assert len(quantize_and_compare(model, base_layers).converted) == 14
    model.save_pretrained(tmp_path / "after")
    files = [tmp_path / name / "adapter_model.safetensors" for name in ("before", "after")]
    assert same_bits(*map(safetensors.torch.load_file, files))


def test_adapters_that_transformers_and_diffusers_inject():
    for model, run, targets in (
        (tiny.language_model("llama"), tiny.logits, ["q_proj"]),
        (tiny.video_transformer(), tiny.denoised, ["to_q"]),
    ):
        base_layers = set(model.modules())
        model.add_adapter(peft.LoraConfig(target_modules=targets, init_lora_weights=False))
        report = quantize_and_compare(model, base_layers, run)
        assert any(name.endswith("base_layer") for name in report.converted)
        assert "part of an adapter" in report.skipped.values()


@pytest.mark.parametrize(
    "settings", [{"target_modules": ["lm_head"]}, TARGETS | {"modules_to_save": ["lm_head"]}]
)
def test_a_wrapped_head_is_still_the_head(settings):
    model = peft.get_peft_model(tiny.language_model("qwen3_moe"), peft.LoraConfig(**settings))
    report = lowmm.quantize_model(model, "fp8_row")
    assert "the output head" in report.skipped.values()
    assert not any("lm_head" in name for name in report.converted)


@pytest.mark.parametrize(
    ("config", "layer"),
    [
        (lambda: peft.LoraConfig(target_modules=[], target_parameters=["experts.down_proj"]), "experts"),
        (lambda: peft.PacaConfig(target_modules=["q_proj"]), "q_proj"),
    ],
)
def test_weights_that_an_adapter_edits_stay_plain(config, layer):
    base = tiny.language_model("qwen3_moe")
    base_layers = set(base.modules())
    model = peft.get_peft_model(base, config()).eval()
    with torch.no_grad():
        for parameter in filter(lambda parameter: parameter.requires_grad, model.parameters()):
            parameter.normal_(std=0.1)
    report = quantize_and_compare(model, base_layers)
    assert report.converted and not any(layer in name for name in report.converted)


EXPERTS = {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
CASES = [("llama", TARGETS), ("llama", {"target_modules": "all-linear"})]
CASES += [(name, EXPERTS) for name in ("qwen3_moe", "gpt_oss", "llama4")]


def with_lora(model, settings):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(**settings, init_lora_weights=False))


def beside_plain(name, kernel, device="cpu"):
    model = tiny.language_model(name).to(device)
    lowmm.quantize_model(model, kernel)
    return model, lowmm.dequantize_model(copy.deepcopy(model))


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_lora_gets_the_gradients_of_the_dequantized_model(device, name, settings):
    gradients = []
    for model in beside_plain(name, "fp32:int4z_g32", device):
        model.gradient_checkpointing_enable()
        model, tokens = with_lora(model, settings).train(), tiny.TOKENS.to(device)
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        gradients.append({key: p.grad for key, p in model.named_parameters() if p.requires_grad})
    ours, expected = gradients
    assert ours.keys() == expected.keys() and all(error(ours[key], expected[key]) < 1e-3 for key in ours)


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_a_plain_models_adapter_loads_and_merges(device, tmp_path, name, settings):
    model, plain = beside_plain(name, "fp32:int8_row", device)
    base, fused = tiny.logits(model), lowmm.quantize_model(model, "fp32:int8_row").fused
    with_lora(plain, settings).save_pretrained(tmp_path)
    expected = tiny.logits(plain)
    assert tiny.token_error(base, expected) > 0.2
    model = peft.PeftModel.from_pretrained(model, tmp_path)
    assert tiny.token_error(tiny.logits(model), expected) < 1e-4
    with model.disable_adapter():
        assert tiny.token_error(tiny.logits(model), base) < 1e-4
    merged = model.merge_and_unload(safe_merge=settings is TARGETS)
    assert tiny.token_error(tiny.logits(merged), expected) < 0.05
    assert merged.model.layers[0].self_attn.q_proj.quantized.joined.usable
    report = lowmm.quantize_model(merged, "fp32:int8_row")
    assert not report.converted and report.fused == fused


def test_dequantizing_first_merges_exactly():
    model = with_lora(beside_plain("qwen3_moe", "fp32:int4_g32")[0], EXPERTS)
    expected = tiny.logits(model)
    merged = lowmm.dequantize_model(model).merge_and_unload()
    assert tiny.token_error(tiny.logits(merged), expected) < 1e-4
    assert all("lowmm" not in str(type(module).__mro__) for module in merged.modules())


def test_experts_that_loading_rearranged_take_no_adapter():
    model, _ = beside_plain("qwen3_moe", "fp32:int4_g32")
    model.model.layers[1].mlp.experts.is_rearranged = True
    with pytest.raises(ValueError, match="rearranged"):
        with_lora(model, EXPERTS)


def test_diffusers_loads_and_fuses_a_lora(tmp_path):
    model = tiny.video_transformer()
    lowmm.quantize_model(model, "fp32:int8_row")
    plain = lowmm.dequantize_model(copy.deepcopy(model))
    plain.add_adapter(peft.LoraConfig(target_modules=["to_v", "net.0.proj"], init_lora_weights=False))
    plain.save_lora_adapter(tmp_path)
    expected = tiny.denoised(plain)
    assert error(tiny.denoised(model), expected) > 0.03
    model.load_lora_adapter(tmp_path, prefix=None, use_safetensors=True)
    assert error(tiny.denoised(model), expected) < 1e-4
    model.fuse_lora()
    model.unload_lora()
    assert error(tiny.denoised(model), expected) < 0.01
