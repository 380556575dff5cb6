"""state_dict, safetensors and save_pretrained, and what earlier releases wrote."""

import json
import struct

import pytest
import safetensors.torch
import tiny
import torch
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
    assert same_bits(dict(model.state_dict()), safetensors.torch.load(version_1()))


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
