"""Checkpoint, on single layers."""

import json

import pytest
import safetensors.torch
import torch
import writers
from writers import LAYOUTS, gptq_config, one_layer

import lowmm


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_value_changes(device, tmp_path, layout):
    write, settings, _ = LAYOUTS[layout]
    tensors, values = write(136, 320)
    checkpoint = lowmm.Checkpoint(one_layer(tmp_path, tensors, settings), device=device)
    assert list(checkpoint) == ["layer"] and checkpoint.other_tensors() == {}
    # FP32 holds every other format's values exactly, but not the product with a global scale.
    slack = 3e-7 if "nvfp4" in layout else 0
    torch.testing.assert_close(checkpoint["layer"].dequantize().cpu().double(), values, rtol=slack, atol=0)


def word(value, *shape):
    return torch.full(shape, value, dtype=torch.int64).int()


def sums(device, folder, tensors, settings):
    weight = lowmm.Checkpoint(one_layer(folder, tensors, settings), device=device)["layer"].tensor
    return lowmm.gemm(torch.ones(1, 128, device=device).bfloat16(), weight)[0].tolist()


def gptq_ones(zeros):
    return {
        "qweight": word(0x99999999, 16, 8),
        "qzeros": word(zeros, 1, 1),
        "scales": torch.ones(1, 8).half(),
    }


@pytest.mark.parametrize(("format", "zeros"), [("gptq", 0x77777777), ("gptq_v2", 0x88888888)])
def test_both_versions_of_gptq_give_128(device, tmp_path, format, zeros):
    settings = gptq_config(group_size=128, checkpoint_format=format)
    assert sums(device, tmp_path, gptq_ones(zeros), settings) == [128] * 8


def test_a_zero_point_of_0_borrows_in_gptq_v1(device, tmp_path):
    expected = [128 * (9 - zero) for zero in (3, 0, 5, 8, 8, 8, 8, 8)]
    assert sums(device, tmp_path, gptq_ones(0x777773F2), gptq_config(group_size=128, sym=False)) == expected


def test_a_zero_point_of_0_in_awq_gives_128(device, tmp_path):
    tensors = {
        "qweight": word(0x11111111, 128, 1),
        "qzeros": word(0, 1, 1),
        "scales": torch.ones(1, 8).half(),
    }
    settings = {"quant_method": "awq", "w_bit": 4, "q_group_size": 128}
    assert sums(device, tmp_path, tensors, settings) == [128] * 8
    tensors["qweight"] = word(0x75316420, 128, 1)
    assert sums(device, tmp_path / "columns", tensors, settings) == [128 * column for column in range(8)]


def test_settings_in_files_of_their_own_and_for_single_layers(tmp_path):
    tensors, values = writers.gptq(8, 128, group=64)
    settings = {"bits": 4, "group_size": 32, "dynamic": {"-:other": {}, "+:lay.*": {"group_size": 64}}}
    (one_layer(tmp_path, tensors, None) / "quantize_config.json").write_text("\ufeff" + json.dumps(settings))
    assert torch.equal(lowmm.Checkpoint(tmp_path)["layer"].dequantize().double(), values)

    folder = one_layer(tmp_path / "modelopt", writers.nvfp4(8, 32, divisors=False)[0], None)
    settings = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"layer": {"quant_algo": "W4A16_NVFP4"}}}
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    weight = lowmm.Checkpoint(folder)["layer"]
    assert (weight.tensor.format, weight.activations) == ("nvfp4", None)


def fp8_groups(*targets, **settings):
    """A config whose first group quantizes activations, and whose others do not."""
    weights, activations = (
        writers.scheme("float", 8, "channel"),
        writers.scheme("float", 8, "token", dynamic=True),
    )
    groups = {f"group_{i}": {"targets": names, "weights": weights} for i, names in enumerate(targets)}
    groups["group_0"]["input_activations"] = activations
    return writers.compressed("float-quantized", None) | {"config_groups": groups} | settings


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        ("layer", "re:.*"),
        ("re:.*ayer", "re:.*er"),
        ("re:z|layer", "Linear"),
        ("Linear", "Module"),
        ("Module", "Embedding"),
        ("Linear", "re:ayer"),
    ],
)
def test_overlapping_targets_rank_as_in_compressed_tensors(tmp_path, winner, loser):
    tensors, _ = writers.fp8(8, 32, block=(1, 32))
    for targets, activations in [
        (([winner], [loser]), "fp8_row"),
        (([loser], [winner]), None),
        (([winner], [winner]), None),
    ]:
        weight = lowmm.Checkpoint(one_layer(tmp_path, tensors, fp8_groups(*targets)))["layer"]
        assert weight.activations == activations


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (fp8_groups(["Linear"], ignore=["re:lay"]), "layer: .* under ignore"),
        (fp8_groups(["Linear"], ignore=["re:("]), "ignore: has the unusable entry"),
        (fp8_groups(["a"], ["b"]), "layer: .* no entry of config_groups"),
        (fp8_groups(["Linear"], ["FalconLinear"]), "layer: may or may not be a FalconLinear"),
    ],
)
def test_targets_that_do_not_settle_a_layers_group(tmp_path, settings, message):
    with pytest.raises(lowmm.CheckpointError, match="^" + message):
        lowmm.Checkpoint(one_layer(tmp_path, writers.fp8(8, 32, block=(1, 32))[0], settings))["layer"]


def test_openais_own_names_for_mxfp4(tmp_path):
    (data, elements), (scales, spread) = writers.e2m1(2, 6, 96), writers.e8m0(2, 6, 3)
    folder = one_layer(tmp_path, {"blocks": data.view(2, 6, 3, 16), "scales": scales}, None)
    assert torch.equal(lowmm.Checkpoint(folder)["layer"].dequantize().double(), elements * spread)


@pytest.mark.parametrize(
    ("layout", "settings", "tensors", "message"),
    [
        ("awq", {"quant_method": "bitsandbytes"}, {}, "quant_method: is 'bitsandbytes'"),
        ("awq", {"version": "gemv"}, {}, "version: is 'gemv'"),
        ("awq", {"group_size": 32}, {}, r"layer.scales: has the shape \[2, 16\]"),
        ("awq", {}, {"qweight": None}, "layer.qweight: is missing"),
        ("awq", {}, {"qweight": word(0, 0, 2)}, "layer.qweight: is empty"),
        ("gptq_v1", {"bits": 3}, {}, "bits: is 3"),
        ("gptq_v1", {"group_size": 0}, {}, "group_size: is 0"),
        ("gptq_v1", {"checkpoint_format": "marlin"}, {}, "checkpoint_format: is 'marlin'"),
        ("gptq_v1", {"checkpoint_format": "gptq_v2"}, {}, "layer.qzeros: does not hold"),
        (
            "gptq_v1",
            {"sym": False, "meta": None},
            {"qzeros": word(0xFFFFFFF2, 4, 2)},
            "layer.qzeros: holds a zero",
        ),
        ("gptq_v1", {}, {"g_idx": word(0, 128)}, "layer.g_idx: does not put 32"),
        ("gptq_v1_zeros", {"bits": 8}, writers.gptq(16, 128, 96, 8, zeros=True)[0], "layer: is INT8 with"),
        ("gptq_v1", {"group_size": 16}, writers.gptq(16, 128, group=16)[0], "group_size: is 16"),
        ("gptq_act_order", {}, {"g_idx": None}, "layer.g_idx: is missing"),
        ("ct_int4", {"format": "marlin-24"}, {}, "format: is 'marlin-24'"),
        ("ct_int4", {"transform_config": {"config_groups": {}}}, {}, "transform_config: "),
        ("ct_int4", {}, {"weight_shape": torch.tensor([16, 64])}, "layer.weight_packed: has the shape"),
        ("ct_int4_zeros_act_order", {}, {"weight_zero_point": None}, "layer.weight_zero_point: is missing"),
        ("ct_nvfp4", {}, {"weight_global_scale": torch.zeros(1)}, "layer.weight_global_scale: is 0"),
        ("block_fp8", {}, {"weight_scale_inv": None}, "layer.weight_scale_inv: is missing"),
        ("block_fp8", {}, {"weight": torch.zeros(16, 128).char()}, "layer.weight: has the dtype"),
        ("block_fp8", {"weight_block_size": [64, 64]}, {}, "weight_block_size: "),
        ("modelopt_nvfp4", {"quant_algo": "NVFP4_AWQ"}, {}, "quant_algo: is 'NVFP4_AWQ'"),
        ("modelopt_nvfp4", {}, {"pre_quant_scale": torch.ones(128)}, "layer.pre_quant_scale: is not part"),
        ("modelopt_fp8", {}, {"weight_scale": torch.tensor(torch.nan)}, "layer.weight_scale: holds a scale"),
    ],
)
def test_refused_by_name(tmp_path, layout, settings, tensors, message):
    write, usual, _ = LAYOUTS[layout]
    tensors = {name: tensor for name, tensor in (write(16, 128)[0] | tensors).items() if tensor is not None}
    with pytest.raises(lowmm.CheckpointError, match="^" + message):
        lowmm.Checkpoint(one_layer(tmp_path, tensors, usual | settings))["layer"]


@pytest.fixture
def shards(tmp_path):
    """A weight and its scale, in different files."""
    write, settings, _ = LAYOUTS["block_fp8"]
    tensors, _ = write(16, 128)
    (one_layer(tmp_path, tensors, settings) / "model.safetensors").unlink()
    files = {f"layer.{name}": f"model-0000{i + 1}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for (name, file), tensor in zip(files.items(), tensors.values(), strict=True):
        safetensors.torch.save_file({name: tensor}, tmp_path / file)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": files}))
    assert lowmm.Checkpoint(tmp_path)["layer"].tensor.shape == (16, 128)
    return tmp_path


INDEX, SECOND = "model.safetensors.index.json", "model-00002-of-00002.safetensors"
FIRST = SECOND.replace("00002-of", "00001-of")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({SECOND: None}, f"{SECOND}: is missing"),
        ({SECOND: None, INDEX: None}, f"{SECOND}: is missing"),
        ({SECOND: b"version https://git-lfs.github.com/spec/v1\n"}, "is a Git LFS pointer"),
        ({SECOND: (200_000_000).to_bytes(8, "little") + b"{}"}, f"{SECOND}: is not a whole safetensors file"),
        ({SECOND: safetensors.torch.save({"x": torch.ones(1)})}, "layer.weight_scale_inv: is missing from"),
        ({INDEX: b'{"weight_map": {"x": "../x"}}'}, "outside the folder"),
        (
            {INDEX: None, FIRST: None, SECOND: None, "pytorch_model.bin": b""},
            "pickles, which lowmm does not open",
        ),
        ({"config.json": None}, "config.json: is missing"),
        ({"config.json": b"{"}, "config.json: is not JSON"),
        ({"config.json": b"{}"}, "has no quantization_config"),
        ({"config.json": b'{"a":' * 70 + b"1" + b"}" * 70}, "nested deeper than 64"),
        ({"config.json": b"[" * 100_000}, "nested deeper than 64"),
    ],
    ids=range(12),
)
def test_broken_folders(shards, files, message):
    for name, content in files.items():
        (shards / name).unlink() if content is None else (shards / name).write_bytes(content)
    with pytest.raises(lowmm.CheckpointError, match=message):
        lowmm.Checkpoint(shards)
