"""from_pretrained, against the same model with the checkpoint's values as plain weights."""

import json
import re
from functools import partial

import pytest
import safetensors.torch
import tiny
import torch
import transformers
import writers
from torch.utils._python_dispatch import TorchDispatchMode
from writers import LAYOUTS

import lowmm


def checkpoint_of(folder, name, layout, change=lambda tensors, config: None, model=None):
    """Writes it, and returns the model that it stands for."""
    (model or tiny.language_model(name)).save_pretrained(folder)
    plain = safetensors.torch.load_file(folder / "model.safetensors")
    plain = {key: tensor.clone() for key, tensor in plain.items()}
    config = json.loads((folder / "config.json").read_text())
    tensors = dict(plain)
    write, settings, _ = LAYOUTS.get(layout, (None, {"quant_method": "mxfp4"}, None))
    for key, weight in plain.items():
        if layout == "mxfp4" and key.endswith(("gate_up_proj", "down_proj")):
            experts, k, n = tensors.pop(key).shape
            (data, elements), (scales, spread) = (
                writers.e2m1(experts, n, k),
                writers.e8m0(experts, n, k // 32),
            )
            tensors |= {key + "_blocks": data.unflatten(-1, (-1, 16)), key + "_scales": scales}
            weight.copy_((elements * spread).mT)
        elif layout != "mxfp4" and re.search(r"(_proj|\.w\d|c_fc|c_attn)\.weight$", key):
            expert = re.search(r"experts\.(\d+)", key)
            own = partial(write, act_order=1 + int(expert[1])) if expert and "act_order" in layout else write
            view = weight.T if name == "gpt2" else weight
            parts, values = own(*view.shape)
            del tensors[key]
            tensors |= {key.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
            view.copy_(values)
    reference = transformers.AutoModelForCausalLM.from_pretrained(
        writers.save(folder / "plain", plain, config)
    )
    change(tensors, config)
    writers.save(folder, tensors, config | {"quantization_config": settings})
    return reference


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *[("qwen3_moe", layout) for layout in LAYOUTS],
        *[("llama", "gptq_act_order"), ("gpt2", "gptq_v1"), ("mixtral", "awq"), ("gpt_oss", "mxfp4")],
    ],
)
def test_the_model_computes_what_the_checkpoint_says(device, tmp_path, name, layout):
    expected = tiny.logits(checkpoint_of(tmp_path, name, layout))
    model = lowmm.from_pretrained(tmp_path, device=device, weight_only=True)
    assert model.dtype == torch.float32 and model.device == device and not model.training
    assert tiny.token_error(tiny.logits(model), expected) < 1e-4

    model = lowmm.from_pretrained(tmp_path, device=device, dtype=torch.bfloat16)
    stored = [layer for layer in model.modules() if isinstance(layer, lowmm.nn.StoredWeight)]
    kernel = LAYOUTS[layout][2] if layout in LAYOUTS else "bf16:mxfp4"
    assert stored[0].kernel == kernel
    most = 0.03 if kernel.startswith("bf16") else 0.3 if kernel == "nvfp4" else 0.1
    assert tiny.token_error(tiny.logits(model), expected) < most


def test_no_weight_is_ever_held_in_16_bits(tmp_path):
    checkpoint_of(tmp_path, "qwen3_moe", "gptq_v1")
    largest = 0

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            nonlocal largest
            result = operator(*args, **(kwargs or {}))
            if torch.is_tensor(result) and result.is_floating_point() and not result.is_meta:
                largest = max(largest, result.numel())
            return result

    with Watcher():
        model = lowmm.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert 0 < largest <= model.lm_head.weight.numel() < 128 * 128
    assert model.get_memory_footprint() < 1.1 * (tmp_path / "model.safetensors").stat().st_size


def test_it_generates_and_saves_again(tmp_path):
    reference = checkpoint_of(tmp_path, "llama", "gptq_act_order")
    transformers.GenerationConfig(max_new_tokens=4, min_new_tokens=4, eos_token_id=2).save_pretrained(
        tmp_path
    )
    model = lowmm.from_pretrained(tmp_path)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    prompt = tiny.TOKENS[:1]
    assert torch.equal(model.generate(prompt), reference.generate(prompt, max_new_tokens=4, min_new_tokens=4))
    model.save_pretrained(tmp_path / "again")
    assert torch.equal(tiny.logits(lowmm.from_pretrained(tmp_path / "again")), tiny.logits(model))


def biases_of(value):
    def add(tensors, config):
        for key in [key for key in tensors if key.endswith(".scales")]:
            tensors.setdefault(key.removesuffix("scales") + "bias", torch.full_like(tensors[key][0], value))

    return add


@pytest.mark.parametrize("name", ["llama", "gpt2", "qwen3_moe", "mixtral"])
def test_autogptqs_biases_of_zeros_are_dropped(tmp_path, name):
    expected = tiny.logits(checkpoint_of(tmp_path, name, "gptq_v1", biases_of(0)))
    assert tiny.token_error(tiny.logits(lowmm.from_pretrained(tmp_path)), expected) < 1e-4


def test_a_quantized_router_is_dequantized(tmp_path):
    parts, values = writers.fp8(4, 128, block=(128, 128), scale="weight_scale_inv")

    def router(tensors, config):
        tensors |= {f"model.layers.0.mlp.gate.{name}": tensor for name, tensor in parts.items()}

    checkpoint_of(tmp_path, "qwen3_moe", "block_fp8", router)
    assert torch.equal(lowmm.from_pretrained(tmp_path).model.layers[0].mlp.gate.weight.double(), values)


def test_class_targets_follow_the_models_classes(tmp_path):
    checkpoint_of(tmp_path, "gpt2", "ct_fp8_static")
    tensors = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    parts, values = LAYOUTS["ct_int4"][0](*tensors.pop("transformer.wte.weight").shape)
    tensors |= {f"transformer.wte.{name}": tensor for name, tensor in parts.items()}
    config = json.loads((tmp_path / "config.json").read_text())
    fp8, int4 = (LAYOUTS[name][1]["config_groups"]["group_0"] for name in ("ct_fp8_static", "ct_int4"))
    targets = {"Linear": fp8, "Conv1D": fp8 | {"input_activations": None}, "Embedding": int4}
    groups = {name: group | {"targets": [name]} for name, group in targets.items()}
    config["quantization_config"]["config_groups"] = groups
    model = lowmm.from_pretrained(writers.save(tmp_path, tensors, config))
    assert model.transformer.h[0].mlp.c_fc.quantized.kernel == "fp32:fp8_tensor"
    assert torch.equal(model.transformer.wte.weight.double(), values)


def without(prefix):
    return lambda tensors, config: [tensors.pop(key) for key in list(tensors) if key.startswith(prefix)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without("model.norm"), "model.norm.weight: is missing"),
        (without("model.layers.1.self_attn.v_proj"), "model.layers.1.self_attn.v_proj.weight: is missing"),
        (without("model.layers.1.mlp.experts.2.up_proj"), "model.layers.1.mlp.experts.2.up_proj: is missing"),
        (
            lambda _, config: config.update(num_key_value_heads=4),
            r"model.layers.0.self_attn.k_proj: has the shape \[64",
        ),
        (
            lambda _, config: config.update(moe_intermediate_size=64),
            "model.layers.0.mlp.experts: has the shape",
        ),
        (lambda _, config: config.update(vocab_size=100), "model.embed_tokens.weight: has the shape"),
        (lambda _, config: config.update(num_hidden_layers=1), "model.layers.1.* has no such layer"),
        (lambda _, config: config.update(model_type="mine"), "model_type: is 'mine'"),
        (lambda _, config: config.update(hidden_act="mine"), r".*config\.json: .*'mine'"),
        (lambda _, config: config.update(architectures=["GPT2LMHeadModel"]), r".*config\.json: "),
        (biases_of(1), r"model\.layers\.0\..*\.bias: is in the checkpoint"),
        (lambda tensors, _: tensors.update(extra=torch.ones(1)), "extra: is in the checkpoint"),
    ],
)
def test_refused_by_name(tmp_path, change, message):
    checkpoint_of(tmp_path, "qwen3_moe", "awq", change)
    with pytest.raises(lowmm.CheckpointError, match="^" + message):
        lowmm.from_pretrained(tmp_path)


def test_a_bad_generation_config_is_named(tmp_path):
    checkpoint_of(tmp_path, "llama", "awq")
    (tmp_path / "generation_config.json").write_text('{"max_new_tokens": -1}')
    with pytest.raises(lowmm.CheckpointError, match=r"generation_config\.json: .*max_new_tokens"):
        lowmm.from_pretrained(tmp_path)
