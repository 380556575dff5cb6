"""quantize_model on models that have peft's adapters."""

import peft
import pytest
import safetensors.torch
import tiny
import torch
from oracle import same_bits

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
