"""Layers that transformers and diffusers keep in FP32 in a 16-bit model."""

import pickle

import pytest
import tiny
import torch
import transformers
from oracle import same_bits

import lowmm


def new_t5(device="cpu"):
    config = transformers.T5Config(vocab_size=96, d_model=64, d_ff=128, d_kv=16, num_heads=4, num_layers=2)
    with torch.device(device):
        return transformers.T5EncoderModel(config).eval()


def encoded(model):
    with torch.no_grad():
        return model(tiny.TOKENS).last_hidden_state


def through_a_folder(model, folder, convert):
    model.save_pretrained(folder)
    return lowmm.from_pretrained(folder)


def through_a_file(make):
    def reload(model, folder, convert):
        lowmm.save(model, folder / "file")
        lowmm.load(other := make(convert), folder / "file")
        return other

    return reload


def by_assignment(model, folder, convert):
    other = convert(new_t5().half())
    other.load_state_dict(model.state_dict(), assign=True)
    return other


WAYS = {
    "folder": through_a_folder,
    "plain": through_a_file(lambda _: new_t5().half()),
    "meta": through_a_file(lambda _: new_t5("meta").half()),
    "quantized": through_a_file(lambda convert: convert(new_t5().half())),
    "assign": by_assignment,
    "pickle": lambda model, *_: pickle.loads(pickle.dumps(model)),
}


@pytest.mark.parametrize("way", WAYS)
def test_t5_in_fp16(tmp_path, way):
    def convert(model):
        lowmm.quantize_model(model, "bf16:int8_row", skip="block.1.*.wo")
        return model

    original = new_t5()
    for block in original.encoder.block:  # as in the published models, its output is past FP16's range
        block.layer[1].DenseReluDense.wo.weight.data *= 2e5
    original.save_pretrained(tmp_path / "plain")
    model = convert(type(original).from_pretrained(tmp_path / "plain", dtype=torch.float16))
    other = WAYS[way](model, tmp_path, convert)
    assert same_bits(other.state_dict(), model.state_dict())
    assert encoded(model).isfinite().all() and torch.equal(encoded(other), encoded(model))


@pytest.mark.parametrize(
    ("listed_in", "expected"),
    [("_keep_in_fp32_modules", torch.bfloat16), ("_keep_in_fp32_modules_strict", torch.float32)],
)
def test_only_the_strict_list_holds_in_bf16(tmp_path, monkeypatch, listed_in, expected):
    monkeypatch.setattr(transformers.LlamaForCausalLM, listed_in, ["layers.*.o_proj"])
    model, other = tiny.language_model("llama"), tiny.language_model("llama", torch.bfloat16)
    lowmm.quantize_model(model, "fp8_row")
    model.save_pretrained(tmp_path)
    lowmm.load(other, tmp_path / "model.safetensors")
    for each in (other, lowmm.from_pretrained(tmp_path, dtype=torch.bfloat16)):
        attention = each.model.layers[1].self_attn
        assert (attention.q_proj.weight.dtype, attention.o_proj.weight.dtype) == (torch.bfloat16, expected)


def test_diffusers_list(tmp_path):
    original, other = tiny.video_transformer(), tiny.video_transformer().bfloat16()
    original.save_pretrained(tmp_path)
    model = type(original).from_pretrained(tmp_path, torch_dtype=torch.bfloat16)
    lowmm.quantize_model(model, "fp8_row")
    lowmm.save(model, tmp_path / "file")
    lowmm.load(other, tmp_path / "file")
    assert other.condition_embedder.time_embedder.linear_1.weight.dtype == torch.float32
    assert same_bits(other.state_dict(), model.state_dict())
