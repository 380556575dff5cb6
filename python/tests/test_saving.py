"""state_dict, safetensors and save_pretrained, and what earlier releases wrote."""

import json
import os
import struct

import pytest
import safetensors.torch
import tiny
import torch
import transformers
from oracle import same_bits
from torch import nn

import lowmm


def quantized(name, kernel, **options):
    model = tiny.language_model(name, torch.bfloat16)
    lowmm.quantize_model(model, kernel, **options)
    return model


@pytest.mark.parametrize("kernel", ["bf16:int4z_g32", "fp8_group:fp8_block", "nvfp4", "mxfp8", "bf16"])
def test_state_dict_through_safetensors(device, kernel):
    model, other = (quantized("qwen3_moe", kernel).to(device) for _ in range(2))
    address = other.model.layers[0].self_attn.q_proj.quantized.packed.data_ptr()
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(model.state_dict())))
    assert same_bits(other.state_dict(), model.state_dict())
    assert torch.equal(tiny.logits(other), tiny.logits(model))
    assert other.model.layers[0].self_attn.q_proj.quantized.packed.data_ptr() == address


@pytest.mark.parametrize("name", ["llama", "gpt2", "gpt_oss"])
def test_load_converts_a_plain_model(device, tmp_path, name):
    model = quantized(name, "bf16:int4_g32").to(device)
    lowmm.save(model, tmp_path / "model.safetensors")
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]
    for other in (
        tiny.language_model(name, torch.bfloat16).to(device),
        quantized(name, "fp8_row").to(device),
    ):
        lowmm.load(other, tmp_path / "model.safetensors")
        assert torch.equal(tiny.logits(other), tiny.logits(model))


def test_load_fills_a_model_on_the_meta_device(tmp_path):
    def make():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 5)).eval()

    model = make()
    lowmm.quantize_model(model, "fp8_row")
    lowmm.save(model, tmp_path / "model.safetensors")
    with torch.device("meta"):
        other = make()
    lowmm.load(other, tmp_path / "model.safetensors")
    x = torch.randn(2, 3, 4, 4)
    assert torch.equal(other(x), model(x))


@pytest.mark.parametrize("name", ["llama", "gpt2", "qwen3_moe", "mixtral", "gpt_oss"])
def test_save_pretrained(device, tmp_path, name):
    model = quantized(name, "fp8_row", include_head=name == "llama").to(device)
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    other = lowmm.from_pretrained(tmp_path, device=device)
    assert same_bits(other.state_dict(), model.state_dict())
    assert torch.equal(tiny.logits(other), tiny.logits(model))


@pytest.mark.parametrize("sizes", [("200KB", "1GB"), ("1GB", "200KB")])
def test_saving_over_a_folder_with_other_shards(tmp_path, sizes):
    for size in sizes:
        model = quantized("llama", "fp8_row")
        model.save_pretrained(tmp_path, max_shard_size=size)
    assert same_bits(lowmm.from_pretrained(tmp_path).state_dict(), model.state_dict())


@pytest.mark.parametrize("size", ["100KB", "1GB"])
@pytest.mark.parametrize("name", ["llama", "gpt2", "mixtral", "gpt_oss", "llama4"])
def test_transformers_alone_refuses_a_saved_folder(tmp_path, name, size):
    model = tiny.language_model(name)
    # The config does not learn that a part of its model is quantized, so the tensors must tell.
    part = model.transformer.h[1].mlp if name == "gpt2" else model.model.layers[1]
    assert lowmm.quantize_model(
        part, "fp8_row", skip=lambda name, _: "attn" in name or "shared" in name
    ).converted
    model.save_pretrained(tmp_path, max_shard_size=size)
    with pytest.raises(RuntimeError, match="mismatched"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert torch.equal(tiny.logits(lowmm.from_pretrained(tmp_path)), tiny.logits(model))


@pytest.mark.parametrize("size", ["20KB", "1GB"])
@pytest.mark.parametrize(
    ("part", "message"), [("", "quantization type, got lowmm"), ("blocks", "expected shape")]
)
def test_diffusers_alone_refuses_a_saved_folder(tmp_path, monkeypatch, part, message, size):
    from diffusers.quantizers import auto

    monkeypatch.delitem(auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "lowmm")
    model = tiny.video_transformer()
    lowmm.quantize_model(model.get_submodule(part), "fp8_row")
    model.save_pretrained(tmp_path, max_shard_size=size)
    with pytest.raises(ValueError, match=message):
        type(model).from_pretrained(tmp_path)


def test_the_config_names_lowmm_however_the_model_was_quantized(tmp_path):
    model, filled = quantized("llama", "fp8_row"), tiny.language_model("llama")
    model.save_pretrained(tmp_path)
    lowmm.load(filled, tmp_path / "model.safetensors")
    for each in (model, filled, lowmm.from_pretrained(tmp_path)):
        assert each.config.to_dict()["quantization_config"] == {"quant_method": "lowmm"}
    assert all(tensor.numel() for tensor in lowmm.Checkpoint(tmp_path).other_tensors().values())


@pytest.mark.parametrize("size", ["200KB", "1GB"])
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_folders_of_the_first_release_open(tmp_path, name, size):
    """They have no placeholders and no quantization_config. An INT4 name alone then rounded both operands."""
    model = quantized(name, "int4_g32:int4_g32")
    del model.config.quantization_config
    state = {key: tensor for key, tensor in model.state_dict().items() if tensor.numel()}
    model.save_pretrained(tmp_path, state_dict=state, max_shard_size=size)
    assert torch.equal(tiny.logits(lowmm.from_pretrained(tmp_path)), tiny.logits(model))


def test_plain_weights_are_not_ignored_by_a_quantized_model():
    model = nn.Sequential(nn.Linear(8, 8))
    plain = model.state_dict()
    lowmm.quantize_model(model, "fp8_row")
    with pytest.raises(RuntimeError, match=r"0\.weight: .*cannot be changed"):
        model.load_state_dict(plain, strict=False)


def small_model():
    model = nn.Sequential(nn.Linear(8, 8))
    lowmm.quantize_model(model, "fp8_row")
    return model


def test_save_keeps_modes_and_links(tmp_path):
    file, link = tmp_path / ("n" * 255), tmp_path / "link"
    link.symlink_to(file.name)
    umask = os.umask(0o027)
    try:
        lowmm.save(small_model(), link)
    finally:
        os.umask(umask)
    assert file.stat().st_mode & 0o777 == 0o640
    for mode in (0o600, 0o666):
        file.chmod(mode)
        lowmm.save(model := small_model(), link)
        assert file.stat().st_mode & 0o777 == mode and link.is_symlink()
        assert same_bits(safetensors.torch.load_file(file), dict(model.state_dict()))
    assert set(tmp_path.iterdir()) == {file, link}


@pytest.mark.parametrize("make", [lambda path: path.write_text("{}"), os.mkdir, os.mkfifo])
def test_save_replaces_no_other_kind_of_file(tmp_path, make):
    make(path := tmp_path / "config.json")
    before = path.stat().st_ino
    with pytest.raises(lowmm.CheckpointError, match="not a safetensors file"):
        lowmm.save(small_model(), path)
    assert path.stat().st_ino == before and list(tmp_path.iterdir()) == [path]


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model").touch()
    lowmm.save(small_model(), path)
    before = path.read_bytes()
    for no_values in (small_model().to("meta"), nn.Linear(2, 2, device="meta")):
        with pytest.raises(RuntimeError, match="meta"):
            lowmm.save(no_values, path)

    def interrupted(tensors, name, metadata):
        with open(name, "wb") as file:
            file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr("safetensors.torch.save_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        lowmm.save(small_model(), path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="absent/model"):
        lowmm.save(small_model(), tmp_path / "absent/model")


def version_1(**changes):
    """A file as version 1 defines it, byte by byte. This must open in every release."""
    header = {"version": 1, "format": "int4z_g32", "shape": [2, 3], "activations": "bf16"} | changes
    text = json.dumps(header).encode()
    tensors = {
        "order": ("I32", [3], struct.pack("<3i", 2, 0, 1)),
        "offsets": ("F32", [2, 1], struct.pack("<2f", 0, 10)),
        "scales": ("F16", [2, 1], struct.pack("<2e", 0.5, 2)),
        "data": ("U8", [2, 2], bytes([0x21, 0x03, 0x8F, 0x07])),
        "lowmm_header": ("U8", [len(text)], text),
    }
    index, body = {}, b""
    for name, (dtype, shape, data) in tensors.items():
        index[f"0.quantized.{name}"] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [len(body), len(body + data)],
        }
        body += data
    table = json.dumps(index).encode()
    table += b" " * (-len(table) % 8)
    return struct.pack("<Q", len(table)) + table + body


def test_version_1_opens_and_is_what_we_write(device, tmp_path):
    (tmp_path / "old").write_bytes(version_1())
    model = nn.Sequential(nn.Linear(3, 2, bias=False)).to(device)
    lowmm.load(model, tmp_path / "old")
    assert model(torch.eye(3, device=device)).T.tolist() == [[1, 1.5, 0.5], [-6, 24, 8]]
    placeholder = {"0.weight": torch.empty(2, 0)}
    assert same_bits(dict(model.state_dict()), safetensors.torch.load(version_1()) | placeholder)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (version_1(version=2), "lowmm_header: has the version 2"),
        (version_1(format="int4_g32"), "0.quantized.offsets: is given"),
        (version_1(shape=[2, 4]), "0.quantized.order: "),
        (version_1(shape="wide"), "no usable shape"),
        (version_1()[:-5], "not a whole safetensors file"),
        (version_1().replace(b'"0.', b'"1.'), "the model has no such layer"),
    ],
    ids=range(6),
)
def test_a_file_that_does_not_fit_changes_nothing(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    model = nn.Sequential(nn.Linear(3, 2, bias=False))
    with pytest.raises(lowmm.CheckpointError, match=message):
        lowmm.load(model, tmp_path / "file")
    assert type(model[0]) is nn.Linear


def test_missing_tensors_are_named(tmp_path):
    (tmp_path / "file").write_bytes(version_1())
    model = nn.Sequential(nn.Linear(3, 2))
    with pytest.raises(lowmm.CheckpointError, match=r"^0\.bias: is missing"):
        lowmm.load(model, tmp_path / "file")
    lowmm.quantize_model(model, "fp8_row")
    state = model.state_dict()
    del state["0.quantized.scales"]
    with pytest.raises(RuntimeError, match=r"0\.quantized\.scales: is left out"):
        model.load_state_dict(state)
