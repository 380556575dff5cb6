"""export(), against compressed-tensors' own reader and transformers."""

import copy
import json
import os
import warnings

import pytest
import safetensors.torch
import tiny
import torch
import transformers
from test_pretrained import checkpoint_of
from writers import LAYOUTS

import lowmm

KERNELS = [
    *("int4_g32", "int4_g128", "int4_row", "int8_g64", "bf16:int8_row", "bf16:int8_tensor", "int8_row"),
    *("int8_tensor", "int8_row:int8_g128", "fp8_row", "fp8_tensor", "bf16:fp8_row", "fp8_group:fp8_block"),
    *("fp8_group", "fp8_row:int4_g128", "bf16:mxfp4", "mxfp4", "mxfp8", "bf16:nvfp4"),
]


@pytest.fixture(autouse=True)
def reader():
    return pytest.importorskip("compressed_tensors")


def quantized(name, kernel, dtype=torch.float32, **options):
    model = tiny.language_model(name, dtype)
    lowmm.quantize_model(model, kernel, **options)
    return model


def decompressed(folder):
    """By layer name, the values that compressed-tensors finds in a folder with one scheme."""
    from compressed_tensors import BaseCompressor, QuantizationConfig

    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    (scheme,) = QuantizationConfig.model_validate(config).config_groups.values()
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    layers = [key.removesuffix(".weight_scale") for key in tensors if key.endswith(".weight_scale")]
    parts = compressor.compression_param_names(scheme)
    own = {
        name: {part: tensors[key] for part in parts if (key := f"{name}.{part}") in tensors}
        for name in layers
    }
    return {name: compressor.decompress(own[name], scheme)["weight"] for name in layers}


def assert_rounded_values(actual, exact):
    """The reader multiplies in the type of the scales, or in BF16."""
    torch.testing.assert_close(actual.float(), exact, rtol=2 * torch.finfo(actual.dtype).eps, atol=0)


def opened(folder, kind=transformers.AutoModelForCausalLM):
    model, found = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values()), found
    assert not any(
        type(part).__module__.startswith("lowmm") for part in (*model.modules(), model.hf_quantizer)
    )
    return model


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_reader_finds_the_models_values(tmp_path, device, kernel):
    model = quantized("llama", kernel).to(device)
    lowmm.export(model, tmp_path)
    found = decompressed(tmp_path)
    assert len(found) == 14
    for name, values in found.items():
        assert_rounded_values(values, model.get_submodule(name).quantized.plain().dequantize().cpu())


@pytest.mark.parametrize("kernel", KERNELS)
def test_transformers_and_lowmm_run_it(tmp_path, kernel):
    model = quantized("llama", kernel, torch.bfloat16)
    lowmm.export(model, tmp_path)
    # Its quantizers of activations round in ways of their own.
    most = (
        0.2
        if kernel == "mxfp4"
        else 0.06
        if kernel.startswith(("fp8", "mxfp8", "int8_row", "int8_tensor"))
        else 0.015
    )
    assert tiny.token_error(tiny.logits(opened(tmp_path)), tiny.logits(model)) < most
    assert tiny.token_error(tiny.logits(lowmm.from_pretrained(tmp_path)), tiny.logits(model)) < 0.005


@pytest.mark.filterwarnings("ignore:transformers")
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if "act_order" not in name])
def test_a_loaded_checkpoint_keeps_its_values_and_calibration(tmp_path, layout):
    def one_global_scale(tensors, _):
        for key in [key for key in tensors if key.endswith(("weight_global_scale", "weight_scale_2"))]:
            tensors[key] = torch.full_like(tensors[key], 2**10 if "global" in key else 2**-10)

    checkpoint_of(tmp_path, "llama", layout, one_global_scale)
    model = lowmm.from_pretrained(tmp_path)
    source, folder = lowmm.Checkpoint(tmp_path), tmp_path / "exported"
    lowmm.export(model, folder)
    for name, values in decompressed(folder).items():
        assert_rounded_values(values, source[name].dequantize())
        written, read = lowmm.Checkpoint(folder)[name], source[name]
        assert written.activations == read.activations
        torch.testing.assert_close(written.input_scale, read.input_scale, rtol=2**-22, atol=0)


@pytest.mark.parametrize(
    ("name", "kernel", "options"),
    [
        ("mixtral", "int4_g32", {}),
        ("qwen3_moe", "bf16:fp8_row", {}),
        ("lfm2_moe", "bf16:mxfp4", {}),
        ("mixtral", "int4_g32", {"skip": "experts"}),
        ("qwen3_moe", "int8_g32", {"skip": "layers.1"}),
        ("gpt_oss", "int4_g32", {"skip": "experts"}),
        ("llama", "int4_g32", {"include_head": True}),
    ],
)
def test_transformers_runs_experts_and_heads(tmp_path, name, kernel, options):
    model = quantized(name, kernel, torch.bfloat16, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        lowmm.export(model, tmp_path)
    assert tiny.token_error(tiny.logits(opened(tmp_path)), tiny.logits(model)) < 0.02
    assert tiny.token_error(tiny.logits(lowmm.from_pretrained(tmp_path)), tiny.logits(model)) < 0.01


@pytest.mark.parametrize("kernel", ["fp8_group:fp8_block", "int8_row", "bf16:nvfp4", "mxfp8"])
def test_experts_that_transformers_cannot_read_are_right_and_named(tmp_path, kernel):
    model = quantized("mixtral", kernel)
    with pytest.warns(UserWarning, match="cannot read experts"):
        lowmm.export(model, tmp_path)
    found, experts = decompressed(tmp_path), model.model.layers[1].mlp.experts
    gate, up = experts.quantized_gate_up.plain().dequantize()[3].chunk(2)
    for name, values in (("w1", gate), ("w3", up), ("w2", experts.quantized_down.plain().dequantize()[3])):
        assert_rounded_values(found[f"model.layers.1.block_sparse_moe.experts.3.{name}"], values)


def test_layers_may_have_different_kernels(tmp_path):
    model = quantized("mixtral", "int4_g32", torch.bfloat16, skip=["self_attn"])
    lowmm.quantize_model(model, "bf16:fp8_row", skip=["o_proj"])
    lowmm.quantize_model(model, "bf16", skip=["layers.0"])
    lowmm.export(model, tmp_path)
    assert (
        json.loads((tmp_path / "config.json").read_text())["quantization_config"]["format"]
        == "mixed-precision"
    )
    assert tiny.token_error(tiny.logits(opened(tmp_path)), tiny.logits(model)) < 0.02


def test_a_model_of_text_and_images_has_its_checkpoints_names(tmp_path):
    vision = dict(
        hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2, image_size=28
    )
    config = transformers.LlavaConfig(vision_config=vision | {"patch_size": 14}, text_config=dict(tiny.SIZES))
    model = transformers.LlavaForConditionalGeneration(config).eval().bfloat16()
    lowmm.quantize_model(model, "int4_g32", skip="vision_tower")
    lowmm.export(model, tmp_path)
    assert "language_model.model.layers.0.mlp.up_proj" in decompressed(tmp_path)
    back = opened(tmp_path, transformers.AutoModelForImageTextToText)
    assert tiny.token_error(tiny.logits(back), tiny.logits(model)) < 0.02


@pytest.mark.parametrize(
    ("name", "kernel", "message"),
    [
        ("llama", "int4z_g32", "q_proj: has int4z_g32 weights whose offsets are no whole zero points"),
        ("llama", "e5m2_row", "q_proj: has e5m2_row weights, for which"),
        ("llama", "fp8_block", "q_proj: has fp8_block activations, for which"),
        ("llama", "nvfp4", "q_proj: has nvfp4 activations with no calibrated"),
        ("lfm2_moe", "int4_g128", "experts: has int4_g128 weights and K = 64, but"),
        ("lfm2_moe", "bf16:fp8_block", "experts: has fp8_block blocks that span its gate and up"),
        ("gpt2", "fp8_row", "c_attn: is a Conv1D, but"),
        ("gpt_oss", "fp8_row", "experts.gate_up_proj: .* experts one by one"),
        ("llama4", "fp8_row", "experts.gate_up_proj: .* experts one by one"),
        ("llama", "bf16", "model: has no quantized layer"),
    ],
)
def test_what_it_cannot_hold_is_refused_by_name(tmp_path, name, kernel, message):
    with pytest.raises(ValueError, match=message):
        lowmm.export(quantized(name, kernel), tmp_path / "new")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("gptq_act_order", "has act-order"),
        ("ct_nvfp4", "q_proj: has another nvfp4 global scale than .*v_proj"),
    ],
)
def test_some_checkpoints_cannot_be_exported(tmp_path, layout, message):
    checkpoint_of(tmp_path, "llama", layout)
    with pytest.raises(ValueError, match=message):
        lowmm.export(lowmm.from_pretrained(tmp_path), tmp_path / "new")


def test_a_model_that_its_config_does_not_describe_is_refused(tmp_path):
    import peft

    model = quantized("llama", "fp8_row")
    adapted = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(target_modules=["q_proj"]))
    with pytest.raises(TypeError, match="merge any adapter"):
        lowmm.export(adapted, tmp_path)
    with pytest.raises(ValueError, match=r"model: has .*q_proj.* merge any adapter"):
        lowmm.export(adapted.get_base_model(), tmp_path)
    model.lm_head.weight = torch.nn.Parameter(2 * model.lm_head.weight)
    with pytest.raises(ValueError, match=r"lm_head\.weight: differs from"):
        lowmm.export(model, tmp_path)
    assert not any(tmp_path.iterdir())


def test_the_folder_and_the_model_lose_nothing(tmp_path, monkeypatch):
    model = quantized("llama", "fp8_row")
    before, config = tiny.logits(model), model.config.to_json_string()
    (tmp_path / "tokenizer.json").write_text("{}")

    def full_disk(*_, **__):
        raise OSError("no space")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(transformers.modeling_utils, "safe_save_file", full_disk)
        lowmm.export(model, tmp_path)
    assert os.listdir(tmp_path) == ["tokenizer.json"]

    lowmm.export(model, tmp_path)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert sorted(files) == ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
    with pytest.raises(FileExistsError, match=r"config\.json: exists"):
        lowmm.export(model, tmp_path)
    assert files == {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert torch.equal(tiny.logits(model), before) and model.config.to_json_string() == config
