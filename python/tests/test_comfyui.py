"""load() on ComfyUI's files, against the libraries' own loading of the dequantized weights."""

import json

import pytest
import safetensors.torch
import tiny
import torch
import transformers
from torch import nn

import lowmm

MARKS = ["scaled_fp8", "header", "header_of_names", "comfy_quant"]


def written(path, state, mark, *, prefix="", chosen=lambda key: True, dtype=torch.float8_e4m3fn, **more):
    """Quantizes the chosen matrices as QUANTIZATION.md says. Returns the values that the file stands for."""
    old, settings = mark == "scaled_fp8", {"format": str(dtype).removeprefix("torch.")}
    settings |= {"full_precision_matrix_mult": True} if more.get("weight_only") else {}
    tensors, values, layers = {prefix + key: part.clone() for key, part in state.items()}, dict(state), {}
    for key, weight in state.items():
        if key.endswith(".weight") and weight.dim() > 1 and chosen(key):
            name, scale = prefix + key.removesuffix(".weight"), weight.abs().max() / torch.finfo(dtype).max
            tensors[prefix + key] = (weight / scale).to(dtype)
            values[key] = tensors[prefix + key].float() * scale
            tensors[name + (".scale_weight" if old else ".weight_scale")] = scale
            if "input_scale" in more:
                tensors[name + (".scale_input" if old else ".input_scale")] = torch.tensor(
                    more["input_scale"]
                )
            layers[name] = settings["format"] if mark == "header_of_names" else settings
            if mark == "comfy_quant":
                tensors[name + ".comfy_quant"] = torch.tensor(list(json.dumps(settings).encode())).byte()
    if old:
        tensors[prefix + "scaled_fp8"] = torch.zeros(2 if more.get("weight_only") else 0, dtype=dtype)
    header = {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": layers})}
    tensors = {key: part for key, part in (tensors | more.get("changes", {})).items() if part is not None}
    safetensors.torch.save_file(tensors, path, header if mark.startswith("header") else None)
    return values


def layers():
    return nn.Sequential(nn.Linear(32, 48), nn.Linear(48, 16))


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
def test_each_way_to_mark_layers(tmp_path, device, mark, prefix):
    others = {"vae.decoder.weight": torch.ones(2, 2)} if prefix else {}
    state, path = layers().state_dict(), tmp_path / "model.safetensors"
    values = written(path, state, mark, prefix=prefix, chosen=lambda key: key == "0.weight", changes=others)
    model = layers().to(device)
    lowmm.load(model, path)
    assert model[0].quantized.kernel == "fp8_row:fp8_tensor" and type(model[1]) is nn.Linear
    assert torch.equal(model[0].quantized.plain().dequantize().cpu(), values["0.weight"])
    assert torch.equal(model[0].bias.cpu(), state["0.bias"])
    assert torch.equal(model[1].weight.cpu(), state["1.weight"])


@pytest.mark.parametrize(
    ("mark", "options", "kernel", "input_scale"),
    [
        ("scaled_fp8", {"input_scale": 0.5}, "fp8_tensor", 0.5),
        ("scaled_fp8", {"input_scale": 1.0}, "fp8_row:fp8_tensor", None),
        ("scaled_fp8", {"weight_only": True, "dtype": torch.float8_e5m2}, "fp32:e5m2_tensor", None),
        ("header", {"input_scale": 1.0}, "fp8_tensor", 1.0),
        ("comfy_quant", {"input_scale": 0.5, "weight_only": True}, "fp32:fp8_tensor", None),
        ("comfy_quant", {"input_scale": 0.5, "dtype": torch.float8_e5m2}, "e5m2_tensor", 0.5),
    ],
)
def test_activations_follow_the_file(tmp_path, mark, options, kernel, input_scale):
    model, plain, x = layers(), layers(), torch.randn(5, 32)
    plain.load_state_dict(written(tmp_path / "file", plain.state_dict(), mark, **options))
    lowmm.load(model, tmp_path / "file")
    assert (model[0].quantized.kernel, model[0].quantized.input_scale) == (kernel, input_scale)
    assert tiny.token_error(model(x).detach(), plain(x).detach()) < (1e-5 if "fp32" in kernel else 0.1)


def test_diffusers_splits_and_reorders_rows(tmp_path):
    from diffusers import SD3Transformer2DModel
    from diffusers.loaders.single_file_utils import convert_sd3_transformer_checkpoint_to_diffusers as convert

    def linear(name, n, k):
        return {f"{name}.weight": torch.randn(n, k) / 8, f"{name}.bias": torch.randn(n) / 8}

    state = {"pos_embed": torch.randn(1, 64, 32), **linear("context_embedder", 32, 24)}
    state |= {"x_embedder.proj.weight": torch.randn(32, 4, 2, 2), "x_embedder.proj.bias": torch.randn(32)}
    for name, k in (("t_embedder", 256), ("y_embedder", 16)):
        state |= linear(f"{name}.mlp.0", 32, k) | linear(f"{name}.mlp.2", 32, 32)
    block = {"attn.qkv": (96, 32), "attn.proj": (32, 32), "mlp.fc1": (128, 32), "mlp.fc2": (32, 128)}
    for name, shape in (block | {"adaLN_modulation.1": (192, 32)}).items():
        state |= linear(f"joint_blocks.0.x_block.{name}", *shape)
    for name, n in (("attn.qkv", 96), ("adaLN_modulation.1", 64)):
        state |= linear(f"joint_blocks.0.context_block.{name}", n, 32)
    state |= linear("final_layer.linear", 16, 32) | linear("final_layer.adaLN_modulation.1", 64, 32)

    sizes = dict(num_layers=1, attention_head_dim=16, num_attention_heads=2, caption_projection_dim=32)
    sizes |= dict(in_channels=4, out_channels=4, joint_attention_dim=24, pooled_projection_dim=16)
    expected = convert(written(tmp_path / "file", state, "scaled_fp8", prefix="model.diffusion_model."))
    model = SD3Transformer2DModel(**sizes, pos_embed_max_size=8)
    lowmm.load(model, tmp_path / "file")
    assert expected.keys() <= model.state_dict().keys()
    for key, values in expected.items():
        name, _, part = key.rpartition(".")
        layer = model.get_submodule(name)
        is_quantized = part == "weight" and isinstance(layer, nn.Linear)
        assert torch.equal(
            layer.quantized.plain().dequantize() if is_quantized else getattr(layer, part), values
        )


@pytest.mark.parametrize(("dtype", "most"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_a_video_model_loads_from_the_meta_device(tmp_path, dtype, most):
    import accelerate

    plain = tiny.video_transformer()
    state = {}
    for key, part in plain.state_dict().items():
        for ours, wans in [(".attn1.", ".self_attn."), (".attn2.", ".cross_attn."), (".to_out.0.", ".o.")]:
            key = key.replace(ours, wans)
        state[key.replace(".to_", ".").replace("norm2", "norm3")] = part
    values = written(tmp_path / "file", state, "header", chosen=lambda key: "_attn." in key, weight_only=True)
    plain.load_state_dict(dict(zip(plain.state_dict(), values.values(), strict=True)))
    torch.set_default_dtype(dtype)
    try:
        with accelerate.init_empty_weights():
            model = tiny.video_transformer()
    finally:
        torch.set_default_dtype(torch.float32)
    lowmm.load(model, tmp_path / "file")
    assert model.blocks[0].attn1.to_q.quantized.kernel.endswith(":fp8_tensor") and model.dtype == dtype
    assert tiny.token_error(tiny.denoised(model), tiny.denoised(plain)) < most


def test_a_text_encoder_keeps_its_activations(tmp_path):
    config = transformers.UMT5Config(vocab_size=96, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4)
    plain, model = (transformers.UMT5EncoderModel(config).eval() for _ in range(2))
    state = {key: part for key, part in plain.state_dict().items() if "embed_tokens" not in key}
    tokenizer = {"spiece_model": torch.zeros(9, dtype=torch.uint8)}
    plain.load_state_dict(written(tmp_path / "file", state, "scaled_fp8", changes=tokenizer), strict=False)
    lowmm.load(model, tmp_path / "file")
    assert model.encoder.block[0].layer[1].DenseReluDense.wi_0.quantized.kernel == "fp32:fp8_tensor"
    with torch.no_grad():
        assert tiny.token_error(model(tiny.TOKENS)[0], plain(tiny.TOKENS)[0]) < 1e-4


def as_bytes(text):
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"0.comfy_quant": as_bytes('{"format": "nvfp4"}')},
            "0: its format: is 'nvfp4', but lowmm reads only",
        ),
        ({"0.comfy_quant": as_bytes("{")}, "0.comfy_quant: is not JSON"),
        ({"0.comfy_quant": None}, "0.weight_scale: is not part of a layer"),
        ({"0.pre_quant_scale": torch.ones(32)}, "0.pre_quant_scale: is not part of a layer"),
        ({"0.weight_scale": None}, "0.weight_scale: is missing"),
        ({"0.weight_scale": torch.ones(48, 1)}, "0.weight_scale: has the shape"),
        ({"0.weight_scale": torch.tensor(torch.inf)}, "0.weight_scale: holds a scale that is not finite"),
        ({"0.weight": torch.ones(48, 32)}, "0.weight: has the dtype"),
        ({"0.weight": torch.ones(48, 31).to(torch.float8_e4m3fn)}, r"0.quantized.data: is \[48, 31\]"),
        ({"1.bias": None}, "1.bias: is missing"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, changes, message):
    written(tmp_path / "file", layers().state_dict(), "comfy_quant", changes=changes)
    model = layers()
    with pytest.raises(lowmm.CheckpointError, match="^" + message):
        lowmm.load(model, tmp_path / "file")
    assert all(type(layer) is nn.Linear for layer in model)


def test_a_file_of_another_model_is_refused(tmp_path):
    written(tmp_path / "file", layers().state_dict(), "header")
    with pytest.raises(lowmm.CheckpointError, match="is missing from"):
        lowmm.load(tiny.video_transformer(), tmp_path / "file")
