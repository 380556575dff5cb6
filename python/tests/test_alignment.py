"""Models and checkpoints whose tensors are mapped from a file at odd addresses."""

import pickle

import pytest
import safetensors.torch
import tiny
import torch
import writers

import lowmm


def is_aligned(tensors):
    return all(tensor.data_ptr() % tensor.element_size() == 0 for tensor in tensors)


def layers_are_aligned(model):
    layers = [layer for layer in model.modules() if isinstance(layer, lowmm.nn.QuantizedLayer)]
    return layers and all(is_aligned([*layer.parameters(), *layer.buffers()]) for layer in layers)


@pytest.fixture(params=["gpt2", "gpt_oss"])
def name(request):
    return request.param


def test_quantize_model(tmp_path, name):
    original = tiny.language_model(name)
    original.save_pretrained(tmp_path)
    writers.misalign(tmp_path / "model.safetensors")
    model = type(original).from_pretrained(tmp_path)
    assert not is_aligned(model.parameters())
    for each in (original, model):
        lowmm.quantize_model(each, "bf16:int8_row")
    assert layers_are_aligned(model) and tiny.token_error(tiny.logits(model), tiny.logits(original)) < 0.01


def test_every_reader_of_a_saved_model(tmp_path, name):
    saved, assigned, loaded = (tiny.language_model(name) for _ in range(3))
    for model in (saved, assigned):
        lowmm.quantize_model(model, "fp32:int4z_g32")
    saved.save_pretrained(tmp_path)
    writers.misalign(path := tmp_path / "model.safetensors")
    state = safetensors.torch.load_file(path)
    assert not is_aligned(state.values())
    assigned.load_state_dict(state, strict=False, assign=True)
    assigned.tie_weights()
    lowmm.load(loaded, path)
    for model in (assigned, loaded, lowmm.from_pretrained(tmp_path), pickle.loads(pickle.dumps(assigned))):
        assert layers_are_aligned(model) and tiny.token_error(tiny.logits(model), tiny.logits(saved)) < 1e-5


def test_a_plain_head_gives_the_same_bits_at_any_address(tmp_path):
    original = tiny.language_model("gpt2")
    original.save_pretrained(tmp_path / "plain")
    writers.misalign(tmp_path / "plain/model.safetensors")
    model = type(original).from_pretrained(tmp_path / "plain")
    lowmm.quantize_model(model, "fp8_row")
    model.save_pretrained(tmp_path)
    token = tiny.TOKENS[:1, :1]  # one token, since it is torch's GEMV that depends on addresses
    lowmm.quantize_model(original, "fp8_row")
    for other in (model, lowmm.from_pretrained(tmp_path)):
        assert torch.equal(other(token).logits, original(token).logits)


@pytest.mark.parametrize("layout", writers.LAYOUTS)
def test_checkpoints(tmp_path, layout):
    write, settings, _ = writers.LAYOUTS[layout]
    tensors, values = write(16, 128)
    writers.misalign(writers.one_layer(tmp_path, tensors, settings) / "model.safetensors")
    weight = lowmm.Checkpoint(tmp_path)["layer"]
    assert is_aligned(weight.tensor._parts())
    torch.testing.assert_close(weight.dequantize().double(), values, rtol=3e-7, atol=0)
