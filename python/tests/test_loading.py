"""transformers' and diffusers' own from_pretrained, with lowmm's quantizers."""

import copy
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from oracle import error, same_bits
from transformers import AutoModel, AutoModelForCausalLM

import lowmm
from lowmm import LowmmConfig

ARCHITECTURES = [
    "afmoe",
    "apertus",
    "arcee",
    "aria_text",
    "bert",
    "bitnet",
    "bloom",
    "codegen",
    "cohere2",
    "deepseek_v2",
    "deepseek_v3",
    "deepseek_v4",
    "diffllama",
    "ernie4_5_moe",
    "exaone4",
    "falcon",
    "gemma",
    "gemma2",
    "gemma3_text",
    "gemma4_text",
    "glm4",
    "glm4_moe",
    "gpt2",
    "gpt_bigcode",
    "gpt_neox",
    "gpt_oss",
    "gptj",
    "granite",
    "granitemoe",
    "hunyuan_v1_moe",
    "jetmoe",
    "lfm2",
    "llama",
    "llama4_text",
    "mamba",
    "minimax",
    "minimax_m2",
    "minimax_m3_vl_text",
    "mistral",
    "mixtral",
    "mpt",
    "nemotron",
    "olmo2",
    "olmoe",
    "opt",
    "phi",
    "phi3",
    "phimoe",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_moe",
    "smollm3",
    "stablelm",
    "starcoder2",
]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_quantizes_fuses_saves_and_loads(tmp_path, name):
    model, kernel = tiny.architecture(name), "fp32:int4z_g32"
    model.save_pretrained(tmp_path / "plain")
    report = lowmm.quantize_model(model, kernel)
    result = tiny.logits(model)
    assert report.converted and result.isfinite().all()
    assert tiny.token_error(result, tiny.logits(lowmm.dequantize_model(copy.deepcopy(model)))) < 1e-4

    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "plain", quantization_config=LowmmConfig(kernel))
    assert loaded.hf_quantizer.report == report and same_bits(loaded.state_dict(), model.state_dict())
    loaded.save_pretrained(tmp_path / "saved")
    loaded, found = AutoModelForCausalLM.from_pretrained(tmp_path / "saved", output_loading_info=True)
    assert not any(found.values()) and torch.equal(tiny.logits(loaded), result)


@pytest.mark.parametrize("name", ["t5", "bart", "nemotron_h"])
def test_generating_with_other_kinds_of_cache(tmp_path, name):
    """Cross-attention reads two inputs, and Nemotron's experts have no gate."""
    layers = {
        f"{side}_{size}": 2 for side in ("encoder", "decoder") for size in ("layers", "attention_heads")
    }
    settings = {
        "t5": {
            "d_ff": 64,
            "num_decoder_layers": 2,
            "feed_forward_proj": "gated-gelu",
            "decoder_start_token_id": 0,
        },
        "bart": layers | {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64},
        "nemotron_h": {"layers_block_type": ["attention", "moe"]},
    }
    auto = AutoModelForCausalLM if name == "nemotron_h" else transformers.AutoModelForSeq2SeqLM
    tiny.architecture(name, auto, **settings[name]).save_pretrained(tmp_path)
    model = auto.from_pretrained(tmp_path, quantization_config=LowmmConfig("fp32:int4z_g32"))
    assert model.hf_quantizer.report.fused or name == "bart"
    model.save_pretrained(tmp_path)
    options = {
        "min_new_tokens": 3,
        "max_new_tokens": 3,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    ours, plain = (
        torch.stack(each.generate(tiny.TOKENS, **options).logits)
        for each in (auto.from_pretrained(tmp_path), model.dequantize())
    )
    assert tiny.token_error(ours, plain) < 1e-4


@pytest.mark.parametrize("kernel", ["fp8_row", "nvfp4", "int4_g128"])
def test_options_dtypes_and_devices(device, tmp_path, kernel):
    model = tiny.language_model("llama", torch.bfloat16)
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    options = {"skip": ["layers.0.*.o_proj"], "include_head": True}
    lowmm.quantize_model(model.to(device), kernel, **options)
    config = LowmmConfig(kernel, **options)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=config, device_map=device)
    assert same_bits(loaded.state_dict(), model.state_dict()) and loaded.lm_head.weight.device == device
    loaded.save_pretrained(tmp_path / "saved")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "saved", device_map=device)
    assert loaded.config.quantization_config == config and same_bits(loaded.state_dict(), model.state_dict())
    assert same_bits(copy.deepcopy(loaded).state_dict(), model.state_dict())

    base = AutoModel.from_pretrained(
        tmp_path / "saved", dtype=torch.float16
    )  # as sentence-transformers loads
    assert {parameter.dtype for parameter in base.parameters()} == {base.layers[1].mlp.up_proj.weight.dtype}
    assert base(tiny.TOKENS).last_hidden_state.dtype == torch.float16


def test_few_plain_weights_are_held_at_a_time(tmp_path, monkeypatch):
    tiny.language_model("mixtral").save_pretrained(tmp_path)
    seen, held = [], []

    def quantize(source, *args, **kwargs):
        seen.append(weakref.ref(source.untyped_storage()))
        held.append(sum(storage() is not None for storage in seen))
        return lowmm.quantize(source, *args, **kwargs)

    monkeypatch.setattr("lowmm.nn._rounding.quantize", quantize)
    AutoModelForCausalLM.from_pretrained(
        tmp_path, dtype=torch.half, quantization_config=LowmmConfig("fp8_row")
    )
    assert len(held) == 12 and max(held) <= 2


def test_a_dequantized_model_is_plain_in_every_way(tmp_path):
    tiny.language_model("gpt_oss").save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=LowmmConfig("fp32:mxfp4"))
    expected = tiny.logits(model)
    model.dequantize().float().save_pretrained(tmp_path)
    assert "lowmm" not in (tmp_path / "config.json").read_text()
    assert tiny.token_error(tiny.logits(AutoModelForCausalLM.from_pretrained(tmp_path)), expected) < 1e-4

    layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8), torch.nn.Conv2d(2, 2, 1))
    layers[1].weight = layers[0].weight
    keys = list(layers.state_dict())
    lowmm.quantize_model(layers, "fp8_row")
    lowmm.dequantize_model(layers, torch.half)
    assert list(layers.state_dict()) == keys and layers[1].weight is layers[0].weight
    assert type(layers[2]) is torch.nn.Conv2d and layers[2].weight.shape == (2, 2, 1, 1)


def test_what_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"^kernel: "):
        LowmmConfig("int3")
    with pytest.raises(TypeError, match=r"^skip: "):
        LowmmConfig("fp8_row", skip=lambda *_: True)
    model = tiny.language_model("llama")
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"^kernel: is None"):
        AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=LowmmConfig())
    for change, name in (({"intermediate_size": 128}, "mlp"), ({"vocab_size": 90}, "embed_tokens")):
        with pytest.raises((RuntimeError, ValueError), match=f"{name}.*has the shape|conversion|mismatched"):
            AutoModelForCausalLM.from_pretrained(
                tmp_path, quantization_config=LowmmConfig("fp8_row"), **change
            )

    lowmm.quantize_model(model, "fp8_row")
    state = {
        key: tensor for key, tensor in model.state_dict().items() if "1.mlp.up_proj.quantized" not in key
    }
    model.save_pretrained(tmp_path, state_dict=state)
    with pytest.raises((RuntimeError, ValueError), match=r"up_proj\.weight: has the shape|mismatched"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


def test_a_name_on_the_hub(tmp_path):
    model, repository = tiny.language_model("llama"), tmp_path / "models--owner--name"
    lowmm.quantize_model(model, "fp8_row")
    model.save_pretrained(repository / "snapshots" / ("a" * 40))
    options = {"cache_dir": tmp_path, "local_files_only": True, "revision": "a" * 40, "dtype": "auto"}
    assert torch.equal(tiny.logits(lowmm.from_pretrained("owner/name", **options)), tiny.logits(model))
    with pytest.raises(lowmm.CheckpointError, match=r"^owner/other: is not a folder"):
        lowmm.from_pretrained("owner/other", **options)


@pytest.mark.parametrize("size", ["20KB", "1GB"])
def test_diffusers(tmp_path, size):
    kind = type(original := tiny.video_transformer())
    original.save_pretrained(tmp_path, max_shard_size=size)
    model = kind.from_pretrained(tmp_path, torch_dtype=torch.bfloat16)
    report = lowmm.quantize_model(model, "fp8_row")
    loaded = kind.from_pretrained(
        tmp_path, torch_dtype=torch.bfloat16, quantization_config=LowmmConfig("fp8_row")
    )
    assert loaded.hf_quantizer.report == report
    for i, each in enumerate((model, loaded)):
        each.save_pretrained(tmp_path / str(i), max_shard_size=size)
        again, found = kind.from_pretrained(
            tmp_path / str(i), torch_dtype=torch.bfloat16, output_loading_info=True
        )
        assert not any(found.values()) and same_bits(again.state_dict(), model.state_dict())
    again.dequantize().save_pretrained(tmp_path / "plain")
    assert "lowmm" not in (tmp_path / "plain/config.json").read_text()


def test_a_single_file_of_diffusers(tmp_path):
    kind = type(original := tiny.video_transformer())
    original.save_pretrained(tmp_path)
    options = {"torch_dtype": torch.bfloat16, "quantization_config": LowmmConfig("fp8_row")}
    expected = kind.from_pretrained(tmp_path, **options)
    file = tmp_path / "diffusion_pytorch_model.safetensors"
    loaded = kind.from_single_file(str(file), config=str(tmp_path), **options)
    assert loaded.hf_quantizer.report == expected.hf_quantizer.report
    loaded.save_pretrained(tmp_path / "saved")
    for model in (loaded, kind.from_pretrained(tmp_path / "saved", torch_dtype=torch.bfloat16)):
        assert same_bits(model.state_dict(), expected.state_dict())

    state = original.state_dict()
    state["proj_out.weight"] = state["proj_out.weight"].to(torch.float8_e4m3fn)
    with pytest.raises(lowmm.CheckpointError, match=r"proj_out\.weight: is in FP8 already"):
        kind.from_single_file(state, config=str(tmp_path), **options)


def test_a_pipeline_quantizes_models_of_both_libraries(tmp_path):
    import diffusers

    sizes = {"vocab_size": 96, "d_model": 32, "d_ff": 64, "d_kv": 16, "num_heads": 2, "num_layers": 1}
    parts = {"text_encoder": transformers.UMT5EncoderModel(transformers.UMT5Config(**sizes))}
    parts |= {
        "transformer": tiny.video_transformer(),
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(),
    }
    absent = {"tokenizer": None, "vae": None}
    diffusers.WanPipeline(**parts, **absent).save_pretrained(tmp_path)
    config = diffusers.PipelineQuantizationConfig(quant_backend="lowmm", quant_kwargs={"kernel": "fp8_row"})
    pipeline = diffusers.WanPipeline.from_pretrained(tmp_path, quantization_config=config, **absent)
    pipeline.save_pretrained(tmp_path / "saved")
    pipeline = diffusers.WanPipeline.from_pretrained(tmp_path / "saved", **absent)
    for name in ("text_encoder", "transformer"):
        lowmm.quantize_model(parts[name], "fp8_row")
        assert same_bits(getattr(pipeline, name).state_dict(), parts[name].state_dict())


@pytest.mark.parametrize(("kernel", "most"), [("fp32:int8_row", 1e-5), ("fp32:nvfp4", 0.1)])
def test_diffusers_joins_quantized_projections(kernel, most):
    model = tiny.video_transformer()
    lowmm.quantize_model(model, kernel)
    expected = tiny.denoised(model)
    model.fuse_qkv_projections()
    assert (
        model.blocks[0].attn1.to_qkv.quantized.kernel
        == model.blocks[0].attn2.to_kv.quantized.kernel
        == kernel
    )
    assert error(tiny.denoised(model), expected) < most


def test_tensor_parallelism_over_gloo(tmp_path, monkeypatch):
    for name in ("qwen2", "qwen3_moe"):
        model = tiny.architecture(name)
        model.save_pretrained(tmp_path / name / "plain")
        lowmm.quantize_model(model, "fp32:int4z_g32")
        model.save_pretrained(tmp_path / name / "saved")
        torch.save(tiny.logits(model), tmp_path / name / "logits.pt")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    subprocess.run(
        [sys.executable, Path(__file__).with_name("two_ranks.py"), tmp_path], timeout=300, check=True
    )


def test_a_call_that_was_meant_otherwise_says_so(tmp_path):
    model = tiny.video_transformer()
    lowmm.quantize_model(model, "fp8_row")
    model.save_pretrained(tmp_path)
    with pytest.raises(lowmm.CheckpointError, match=r"diffusers\.WanTransformer3DModel\.from_pretrained"):
        lowmm.from_pretrained(tmp_path)
    with pytest.raises(lowmm.CheckpointError, match="is a folder, which from_pretrained"):
        lowmm.load(model, tmp_path)
    with pytest.warns(UserWarning, match='as in "bf16:int4_g128"'):
        lowmm.LowmmConfig("int4_g128:bf16")
