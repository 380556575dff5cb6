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


def small(model_type, text=None, **settings):
    if text is None:
        return tiny.architecture(model_type, **settings)
    vision = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes = {"text_config": tiny.SIZES | text, "vision_config": vision | settings.pop("vision", {})}
    config = transformers.AutoConfig.for_model(model_type, **sizes, **settings)
    return transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()


def assert_loads(folder, model, settings, rules, arrange=dict, extras=None, **config):
    """`rules` maps patterns of layers to writers. `arrange` gives views of the tensors under other names."""
    model.save_pretrained(folder)
    plain = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    content, tensors = json.loads((folder / "config.json").read_text()), dict(extras or {})
    for key, weight in arrange(plain).items():
        layer = key.removesuffix(".weight")
        write = next((rule for pattern, rule in rules.items() if re.search(pattern, layer)), None)
        if write is None or weight.dim() != 2:
            tensors[key] = weight
            continue
        parts, values = write(*weight.shape)
        weight.copy_(values)
        tensors |= {f"{layer}.{name}": part for name, part in parts.items()}
    expected = tiny.logits(type(model).from_pretrained(writers.save(folder / "plain", plain, content)))
    writers.save(folder, tensors, content | config | {"quantization_config": settings})
    loaded = lowmm.from_pretrained(folder, weight_only=True)
    assert tiny.token_error(tiny.logits(loaded), expected) < 1e-4
    loaded.save_pretrained(folder / "again")
    assert torch.equal(tiny.logits(type(model).from_pretrained(folder / "again")), tiny.logits(loaded))
    return loaded


def changed(write, change):
    def rule(n, k):
        parts, values = write(n, k)
        return change(parts), values

    return rule


def renamed(old, new):
    return lambda parts: {new if name == old else name: part for name, part in parts.items()}


BLOCK_FP8, BLOCK_SETTINGS, _ = LAYOUTS["block_fp8"]
INT4, INT4_SETTINGS, _ = LAYOUTS["ct_int4"]
FP8_ROWS = partial(writers.fp8, block=(1, None))
ROUNDED = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "sym": False}
OTHER_NAMES = {
    "fmt": (BLOCK_FP8, BLOCK_SETTINGS | {"fmt": "float8_e4m3fn"}),
    "scale": (changed(BLOCK_FP8, renamed("weight_scale_inv", "scale")), BLOCK_SETTINGS),
    "mxfp8": (
        changed(LAYOUTS["ct_mxfp8"][0], renamed("weight_scale", "weight_scale_inv")),
        {"quant_method": "mxfp8", "weight_block_size": [1, 32]},
    ),
    "fbgemm_fp8": (FP8_ROWS, {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}),
    "FP8_PB_WO": (
        changed(
            BLOCK_FP8,
            lambda p: {"weight": p["weight"], "weight_scale": p["weight_scale_inv"][:, None, :, None]},
        ),
        {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO"},
    ),
    "auto-round v1": (writers.gptq, ROUNDED | {"sym": True, "packing_format": "auto_round:auto_gptq"}),
    "auto-round v2": (
        partial(writers.gptq, zeros=True, version=2),
        ROUNDED | {"packing_format": "auto_round"},
    ),
    "auto-round awq": (
        writers.awq,
        ROUNDED | {"packing_format": "auto_round:auto_awq", "extra_config": {".*_proj": {"group_size": 64}}},
    ),
}


@pytest.mark.parametrize("name", OTHER_NAMES)
def test_other_names_for_known_layouts(tmp_path, name):
    write, settings = OTHER_NAMES[name]
    assert_loads(tmp_path, small("llama"), settings, {"_proj$": write})


def test_an_unknown_class_and_targets_in_a_vlms_module_names(tmp_path):
    model = small("gemma3", {}, vision={"image_size": 28, "patch_size": 14}, mm_tokens_per_image=4)
    groups = {
        part: LAYOUTS[layout][1]["config_groups"]["group_0"]
        | {"targets": [rf"re:model\.language_model.*{part}.*"]}
        for part, layout in (("attn", "ct_int8_groups"), ("mlp", "ct_int4"))
    }
    rules = {"language.*attn.*proj": LAYOUTS["ct_int8_groups"][0], "language.*mlp": INT4}
    settings = INT4_SETTINGS | {"config_groups": groups}
    assert_loads(tmp_path, model, settings, rules, architectures=["GemmaThreeForConditionalGeneration"])


def test_awqs_scales_of_an_activation(tmp_path):
    factors = 2.0 ** torch.randint(-1, 2, (512,))

    def scaled(n, k):
        parts, values = writers.awq(n, k)
        return parts, values / factors

    extras = {f"transformer.h.{i}.mlp.act.scales": factors.half() for i in range(2)}
    rules = {"4h_to_h": scaled, "dense|query_key_value": writers.awq}
    assert_loads(tmp_path, small("falcon"), LAYOUTS["awq"][1], rules, extras=extras)


@pytest.mark.parametrize("name", ["gemma4_text", "llama4_text"])
def test_experts_one_by_one_for_which_transformers_has_no_rule(tmp_path, name):
    def one_by_one(tensors):
        split = {}
        for key, tensor in tensors.items():
            layer, _, last = key.rpartition(".")
            if not layer.endswith(".experts"):
                split[key] = tensor
                continue
            names = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
            for i, matrix in enumerate(tensor.mT if name == "llama4_text" else tensor):
                split |= {
                    f"{layer}.{i}.{own}.weight": part
                    for own, part in zip(names, matrix.chunk(len(names)), strict=True)
                }
        return split

    gemma = {
        "enable_moe_block": True,
        "top_k_experts": 2,
        "hidden_size_per_layer_input": 0,
        "global_head_dim": 32,
    }
    model = small(name, **gemma if name == "gemma4_text" else {})
    write, settings, _ = LAYOUTS["ct_nvfp4" if name == "gemma4_text" else "ct_int4"]
    assert_loads(tmp_path, model, settings, {r"experts\.\d": write}, one_by_one)


def test_experts_with_unlike_groups_and_zero_points(tmp_path):
    dynamic = {
        r"+:.*experts\.1\.": {"group_size": 32, "sym": False},
        r"+:.*experts\.2\.up": {"group_size": -1},
    }
    rules = {
        r"experts\.1\.": partial(writers.gptq, zeros=True),
        r"experts\.2\.up": partial(writers.gptq, group=-1),
    }
    rules["_proj$"] = partial(writers.gptq, group=128)
    settings = writers.gptq_config(group_size=128, dynamic=dynamic)
    model = assert_loads(tmp_path, tiny.language_model("qwen3_moe"), settings, rules)
    assert model.model.layers[0].mlp.experts.quantized_down.kernel == "fp32:int4z_g32"


@pytest.mark.parametrize("layout", ["ct_int4", "ct_fp8_static", "block_fp8"])
@pytest.mark.parametrize("kind", ["joined", "split and permuted"])
def test_rows_that_transformers_rearranges(tmp_path, monkeypatch, kind, layout):
    from transformers import conversion_mapping
    from transformers.core_model_loading import Chunk, Concatenate, Interleave, WeightConverter

    apart, together = ["gate_proj.weight", "up_proj.weight"], "gate_up_proj.weight"
    model = small("phi3" if kind == "joined" else "llama")
    rule = (
        (apart, together, [Concatenate()]) if kind == "joined" else (together, apart, [Interleave(), Chunk()])
    )
    conversion_mapping.get_checkpoint_conversion_mapping("llama")  # which fills the table
    table = conversion_mapping._checkpoint_conversion_mapping_cache
    monkeypatch.setitem(table, model.config.model_type, [WeightConverter(*rule)])
    loaded = assert_loads(tmp_path, model, LAYOUTS[layout][1], {"_proj$": LAYOUTS[layout][0]})
    assert not any("mlp" in name for name, _ in loaded.named_parameters())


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
        (
            lambda _, config: config.update(vocab_size=100),
            "(model.embed_tokens|lm_head).weight: has the shape",
        ),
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
