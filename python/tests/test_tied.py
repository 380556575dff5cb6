"""A head that is tied to its embedding is quantized into one copy, whose rows the embedding looks up."""

import copy
import pickle

import accelerate
import pytest
import safetensors
import tiny
import torch
import transformers
from torch._dynamo.backends.common import aot_autograd

import lowmm

FORMATS = list(lowmm._formats.FORMATS)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("k", [256, 75])
def test_rows_are_those_of_dequantize(device, format, k):
    plain = lowmm.quantize(torch.randn(150, k, device=device), format)
    rows = torch.tensor([[149, 0, 0], [128, 17, 64]], device=device)
    for source in (plain, lowmm.pack(plain, "bf16"), lowmm.pack(plain, "fp8_row")):
        for ids, dtype in (
            (rows, torch.float32),
            (rows.int().T[:, 0], torch.bfloat16),
            (rows[:0], torch.half),
        ):
            assert lowmm.dequantize_rows(source, ids, dtype).equal(lowmm.dequantize(plain, dtype)[ids])


@pytest.mark.parametrize("k", [64, 5])
@pytest.mark.parametrize("row", [-1, 8, 2**40])
def test_a_row_outside_the_matrix_is_not_read(device, k, row):
    source = lowmm.quantize(torch.randn(8, k, device=device), "fp8_row")
    rows = torch.tensor([3, row], device=device)
    if device.type == "cpu":
        with pytest.raises(ValueError, match=f"rows: holds {row}, but the source has 8 rows"):
            lowmm.dequantize_rows(source, rows)
    else:
        good, bad = lowmm.dequantize_rows(source, rows)
        assert good.equal(lowmm.dequantize(source)[3]) and bad.isnan().all()


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="rows: "):
        lowmm.dequantize_rows(torch.ones(4, 8), torch.ones(2))
    with pytest.raises(ValueError, match=r"source: .*\[N, K\]"):
        lowmm.dequantize_rows(torch.ones(2, 4, 8), torch.tensor([0]))


def tied(name):
    if name != "t5":
        return tiny.architecture(name, tie_word_embeddings=True)
    config = transformers.T5Config(vocab_size=96, d_model=64, d_kv=32, d_ff=64, num_layers=1, num_heads=2)
    return transformers.T5ForConditionalGeneration(config).eval()


@torch.no_grad()
def logits(model):
    tokens = tiny.TOKENS.to(model.device)
    return model(tokens, **({"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {})).logits


def has_one_copy(model):
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    plain = [tensor for tensor in model.parameters() if tensor.shape == head.weight.shape]
    return embedding.quantized is head.quantized and not plain


def copies_in(path):
    with safetensors.safe_open(path, "pt") as file:
        shapes = [file.get_slice(key).get_shape() for key in file.keys() if "scales" not in key]  # noqa: SIM118
    return sum(len(shape) == 2 and shape[0] == 96 and shape[1] > 0 for shape in shapes)


@pytest.mark.parametrize("name", ["llama", "gemma3_text", "gpt2", "t5"])
def test_each_way_to_a_model_keeps_one_copy(tmp_path, device, name):
    original = tied(name).to(device)
    original.save_pretrained(tmp_path / "plain")
    model, kind = copy.deepcopy(original), type(original)
    lowmm.quantize_model(model, "fp32:int4_g32", include_head=True)
    expected = logits(model)
    assert tiny.token_error(expected, logits(tiny.with_weights_of(model, original))) < 1e-4

    model.save_pretrained(tmp_path / "saved")
    lowmm.save(model, tmp_path / "file")
    assert copies_in(tmp_path / "saved/model.safetensors") == copies_in(tmp_path / "file") == 1
    config = lowmm.LowmmConfig("fp32:int4_g32", include_head=True)
    lowmm.load(original, tmp_path / "file")
    lowmm.load(model, tmp_path / "file")
    reopened = kind.from_pretrained(tmp_path / "saved", device_map=device)
    reopened.save_pretrained(tmp_path / "again")
    assert copies_in(tmp_path / "again/model.safetensors") == 1
    for other in (
        model,
        original,
        reopened,
        kind.from_pretrained(tmp_path / "plain", quantization_config=config, device_map=device),
        lowmm.from_pretrained(tmp_path / "again", device=device),
        pickle.loads(pickle.dumps(model)),
    ):
        assert has_one_copy(other) and logits(other).equal(expected)

    lowmm.dequantize_model(model)
    assert model.get_input_embeddings().weight is model.get_output_embeddings().weight
    model.save_pretrained(tmp_path / "plain again")
    assert tiny.token_error(logits(kind.from_pretrained(tmp_path / "plain again")), expected) < 1e-4


def quantized(**options):
    torch.manual_seed(0)
    model = tiny.language_model("llama")
    lowmm.quantize_model(model, "fp8_row", include_head=True, **options)
    return model


def test_a_model_without_the_head_opens_the_folder(tmp_path):
    model = quantized()
    model.save_pretrained(tmp_path)
    body = transformers.AutoModel.from_pretrained(tmp_path)
    with torch.no_grad():
        assert body(tiny.TOKENS)[0].equal(model.model(tiny.TOKENS)[0])


def test_a_skipped_embedding_stays_plain_and_loads_into_any_model(tmp_path):
    model = quantized(skip="embed_tokens")
    assert type(model.model.embed_tokens) is torch.nn.Embedding
    lowmm.save(model, tmp_path / "file")
    model.save_pretrained(tmp_path / "folder")
    others = [
        quantized(),
        quantized(),
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "folder"),
    ]
    lowmm.load(others[0], tmp_path / "file")
    others[1].load_state_dict(model.state_dict())
    assert all(logits(other).equal(logits(model)) for other in others)


@pytest.mark.parametrize("change", ["embedding", "config"])
def test_a_head_that_is_no_longer_tied_is_saved(tmp_path, change):
    model = quantized()
    model.save_pretrained(tmp_path / "before")
    if change == "embedding":
        model.set_input_embeddings(torch.nn.Embedding(96, 128))
    else:
        model.config.tie_word_embeddings = False
    model.save_pretrained(tmp_path / "after")
    assert logits(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "after")).equal(logits(model))


def test_it_is_offloaded(tmp_path):
    model = quantized(fuse=False)
    expected = logits(model)
    model.save_pretrained(tmp_path / "saved")
    places = {"model.embed_tokens": "disk", "model.layers": "cpu", "model.norm": "cpu"}
    places |= {"model.rotary_emb": "cpu", "lm_head": "disk"}
    on_disk = lowmm.from_pretrained(
        tmp_path / "saved", device_map=places, offload_folder=tmp_path, fuse=False
    )
    for other in (on_disk, accelerate.cpu_offload(model, "cpu")):
        with torch.no_grad():
            assert other(tiny.TOKENS).logits.equal(expected)


def test_it_compiles_without_dequantizing_the_table(device):
    model = tied("gemma3_text").to(device)
    lowmm.quantize_model(model, "fp8_row", include_head=True)
    embedding, called = model.get_input_embeddings(), []

    def note(graph, _):
        called.extend(str(node.args[0] if node.args else "") + str(node.target) for node in graph.graph.nodes)
        return graph.forward

    tokens = tiny.TOKENS.to(device)
    compiled = torch.compile(embedding, fullgraph=True, backend=aot_autograd(fw_compiler=note))
    with torch.no_grad():
        assert compiled(tokens).equal(embedding(tokens))
    (operator,) = [name for name in called if "lowmm" in name]
    assert "dequantize_rows" in operator


@pytest.mark.parametrize("skip", [(), "embed_tokens"])
def test_the_report_counts_what_is_freed(skip):
    model = tiny.language_model("llama")
    before = model.get_memory_footprint()
    report = lowmm.quantize_model(model, "fp8_row", include_head=True, skip=skip)
    assert report.bytes_before - report.bytes_after == before - model.get_memory_footprint()
