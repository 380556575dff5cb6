"""accelerate's and diffusers' offloading frees a quantized layer's bytes, and changes no result."""

import accelerate
import pytest
import tiny
import torch
from oracle import error, same_bits
from transformers import AutoModelForCausalLM

import lowmm
from lowmm.nn._offloading import parts_in
from lowmm.nn._rounding import rounded

KERNEL = "fp32:int4z_g32"


def quantized(name):
    model = tiny.language_model(name)
    lowmm.quantize_model(model, KERNEL)
    return model


def held(module):
    return sum(each.packed.numel() for each in module.modules() if isinstance(each, lowmm.nn.StoredWeight))


@torch.no_grad()
def computes(model, expected, device):
    return all(tiny.token_error(model(tiny.TOKENS.to(device)).logits, expected) < 1e-4 for _ in range(2))


@pytest.mark.parametrize("name", ["llama", "gpt_oss"])
@pytest.mark.parametrize("way", ["cpu", "buffers too", "disk"])
def test_accelerate(device, tmp_path, name, way):
    model = quantized(name)
    expected, state = tiny.logits(model), model.state_dict()
    if way == "disk":
        accelerate.disk_offload(model, tmp_path, device)
    else:
        accelerate.cpu_offload(model, device, offload_buffers=way == "buffers too")
    assert computes(model, expected, device) and not held(model)
    accelerate.hooks.remove_hook_from_module(model, recurse=True)
    assert (
        held(model) and same_bits(model.state_dict(), state) and computes(model.to(device), expected, device)
    )


@pytest.mark.parametrize("way", ["quantizing", "saved", "lowmm's call", "dispatch_model"])
def test_a_device_map(device, tmp_path, way):
    model = tiny.language_model("qwen3_moe")
    model.save_pretrained(tmp_path / "plain")
    lowmm.quantize_model(model, KERNEL)
    model.save_pretrained(tmp_path / "saved")
    expected, main = tiny.logits(model), "cpu" if device.type == "cpu" else 0
    places = dict.fromkeys(("lm_head", "model.embed_tokens", "model.norm", "model.rotary_emb"), main)
    places |= {"model.layers.0": "cpu", "model.layers.1": "disk"}
    options = {"device_map": places, "offload_folder": tmp_path / "offload"}
    if way == "quantizing":
        options["quantization_config"] = lowmm.LowmmConfig(KERNEL)
    if way == "dispatch_model":
        model = accelerate.dispatch_model(model, places, offload_dir=tmp_path / "offload")
    else:
        load = lowmm.from_pretrained if way == "lowmm's call" else AutoModelForCausalLM.from_pretrained
        model = load(tmp_path / ("plain" if way == "quantizing" else "saved"), **options)
    assert computes(model, expected, device)
    assert not held(model.model.layers[1]) and bool(held(model.model.layers[0])) == (device.type == "cpu")
    if way != "dispatch_model":
        model.save_pretrained(tmp_path / "again")
        assert computes(lowmm.from_pretrained(tmp_path / "again"), expected, "cpu")


@pytest.mark.parametrize("saved", [False, True])
def test_an_automatic_device_map_counts_quantized_bytes(tmp_path, saved):
    (quantized if saved else tiny.language_model)("mixtral").save_pretrained(tmp_path)
    options = {} if saved else {"quantization_config": lowmm.LowmmConfig(KERNEL)}
    options |= {"device_map": "auto", "offload_folder": tmp_path / "offload"}
    for memory, fits in (
        ("1500KB", True),
        ("600KB", False),
    ):  # the weights take 3.6 MB plain, and 0.8 in 4 bits
        model = AutoModelForCausalLM.from_pretrained(tmp_path, max_memory={"cpu": memory}, **options)
        assert bool(held(model.model.layers[1])) == fits


@pytest.mark.parametrize("saved", [False, True])
def test_diffusers_device_map(tmp_path, saved):
    model, options = tiny.video_transformer(), {"quantization_config": lowmm.LowmmConfig("fp32:int8_row")}
    model.save_pretrained(tmp_path / "model")
    lowmm.quantize_model(model, "fp32:int8_row", skip=() if saved else "blocks")
    if saved:
        model.save_pretrained(tmp_path / "model")
        options = {}
    places = {name: "disk" if name == "blocks" else "cpu" for name in (*model._modules, *model._parameters)}
    loaded = type(model).from_pretrained(
        tmp_path / "model", device_map=places, offload_folder=tmp_path, **options
    )
    assert error(tiny.denoised(loaded), tiny.denoised(model)) < 1e-4 and not held(loaded.blocks)


@pytest.mark.parametrize("disk", [False, True])
@pytest.mark.parametrize("level", ["block_level", "leaf_level"])
def test_diffusers_groups(device, tmp_path, level, disk):
    from diffusers.hooks import apply_group_offloading

    options = {"offload_type": level, "num_blocks_per_group": 1, "use_stream": device.type == "cuda"}
    video, text = tiny.video_transformer(), quantized("llama").model
    lowmm.quantize_model(video, "fp32:int8_row", conv_kernel="fp16")
    runs = {
        video: lambda where: tiny.denoised(video, where),
        text: lambda where: text(tiny.TOKENS.to(where))[0],
    }
    for i, (model, run) in enumerate(runs.items()):
        with torch.no_grad():
            expected = run("cpu")
            path = str(tmp_path / str(i)) if disk else None
            apply_group_offloading(model, device, offload_to_disk_path=path, **options)
            assert all(error(run(device), expected) < 1e-3 for _ in range(2))
    assert hasattr(text.layers[0].mlp.up_proj.quantized, "joined") == (level == "block_level")


@pytest.mark.parametrize("format", lowmm.formats())
def test_bytes_that_were_packed_for_the_cpu_can_be_read_where_they_are(format):
    shapes = [(19, 161), (3, 5, 33)] + [(5, 3, 2, 3, 1)] * (format in ("bf16", "fp8_tensor", "fp8_row"))
    for shape in shapes:
        tensor = rounded(torch.randn(shape), format, None)
        packed = lowmm.pack(tensor, "bf16")
        assert same_bits(parts_in(packed.data, packed._packing), tensor)
