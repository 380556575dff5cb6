"""lowmm.training, and the quantizer that it rests on."""

import copy
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from oracle import error, same_bits
from torch import nn
from torch.utils.checkpoint import checkpoint

import lowmm

ROOT = Path(__file__).parents[2]
# The formats of the input, the weights and the gradient.
RECIPES = {
    "fp8_tensor": ("fp8_tensor", "fp8_tensor", "e5m2_tensor"),
    "fp8_row": ("fp8_row", "fp8_row", "fp8_row"),
    "fp8_group:fp8_block": ("fp8_group", "fp8_block", "fp8_group"),
}


def rounded(tensor, format):
    return lowmm.dequantize(lowmm.quantize(tensor.detach(), format)).double()


def converted(plain, recipe, **options):
    model = copy.deepcopy(plain)
    lowmm.training.convert(model, recipe, **options)
    return model


def gradients(model, run):
    model.zero_grad()
    run(model).backward()
    return [p.grad for p in model.parameters() if p.requires_grad]


@pytest.mark.parametrize("format", ["fp8_tensor", "e5m2_row", "fp8_group", "fp8_block"])
@pytest.mark.parametrize("shape", [(133, 200), (2, 5, 7), (0, 16)])
def test_both_orientations_have_the_bits_of_quantize(device, format, shape):
    x = torch.randn(shape, device=device).bfloat16()
    plain, transposed = lowmm.quantize_transposed(x, format)
    assert same_bits(plain, lowmm.quantize(x, format)) and same_bits(transposed, lowmm.quantize(x.mT, format))
    assert same_bits(lowmm.quantize_transposed(x, None, format)[1], transposed)


def test_bad_input():
    x, layer = torch.randn(4, 32), nn.Linear(32, 8)
    for name, call in (
        ("format", lambda: lowmm.quantize_transposed(x, "mxfp8")),
        ("transposed_format", lambda: lowmm.quantize_transposed(x, None)),
        ("source", lambda: lowmm.quantize_transposed(x[0], "fp8_row")),
        ("transposed.format", lambda: lowmm.quantize_transposed(x, "fp8_row", group_sizes=torch.tensor([4]))),
        ("recipe", lambda: lowmm.training.convert(layer, "int8_row")),
        ("input", lambda: converted(layer, "fp8_row")(x.T)),
    ):
        with pytest.raises(ValueError, match=f"^{name}:"):
            call()


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_gemm_multiplies_its_recipes_operands(device, recipe, dtype):
    layer = converted(nn.Linear(200, 144, device=device, dtype=dtype), recipe)
    x = torch.randn(2, 75, 200, device=device, dtype=dtype, requires_grad=True)
    y = layer(x)
    y.backward(gradient := torch.randn_like(y))
    rows, w, dy = x.flatten(0, 1), layer.weight, gradient.flatten(0, 1)
    for_x, for_w, for_dy = RECIPES[recipe]
    for actual, expected in (
        (y.flatten(0, 1), rounded(rows, for_x) @ rounded(w, for_w).T + layer.bias),
        (x.grad.flatten(0, 1), rounded(dy, for_dy) @ rounded(w.T, for_w).T),
        (w.grad, rounded(dy.T, for_dy) @ rounded(rows.T, for_x).T),
        (layer.bias.grad, dy.double().sum(0)),
    ):
        assert actual.dtype == dtype and error(actual, expected) < (1e-3 if dtype == torch.float32 else 4e-3)


@pytest.mark.parametrize("recipe", RECIPES)
def test_what_is_kept_and_left_out(device, recipe):
    layer = converted(nn.Linear(32, 48, device=device), recipe)
    x, kept = torch.randn(16, 32, device=device, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        by_x, by_w = torch.autograd.grad(layer(x).sum(), (x, layer.weight))
    assert kept[0] is layer.weight and sum(t.nbytes for t in kept[1:]) < x.nbytes / 3
    assert same_bits(torch.autograd.grad(layer(x.detach()).sum(), layer.weight)[0], by_w)
    assert not torch.autograd.grad(layer(x[:0]).sum(), layer.weight)[0].any()
    layer.weight.requires_grad_(False)
    assert same_bits(torch.autograd.grad(layer(x).sum(), x)[0], by_x)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", ["mixtral", "gpt_oss", "llama4"])
def test_experts(device, name, recipe):
    block = tiny.language_model(name).model.layers[0]
    plain = (block.feed_forward if name == "llama4" else block.mlp).experts.to(device)
    x, shares = torch.randn(300, 128, device=device), torch.rand(300, 2, device=device)
    inputs = [x.requires_grad_(), *([] if name == "llama4" else [shares.requires_grad_()])]
    ids, gradient = 1 + torch.rand(300, 3, device=device).argsort()[:, :2], torch.randn_like(x)
    results = []
    for layer in (converted(plain, recipe), plain):
        y = layer(x) if name == "llama4" else layer(x, ids, shares)
        results.append([y, *torch.autograd.grad(y, [*inputs, *layer.parameters()], gradient)])
    for actual, expected in zip(*results, strict=True):
        assert 0 <= error(actual, expected) < 0.15
    assert error(results[0][0], results[1][0]) > 0.01
    assert name == "llama4" or not any(each[0].any() for each in results[0][3:])  # expert 0 had no token


@pytest.mark.parametrize("name", ["gpt2", "qwen3_moe", "gpt_oss", "llama4"])
def test_a_model_keeps_its_state_and_can_be_quantized_afterwards(name):
    plain = tiny.language_model(name)
    model = copy.deepcopy(plain)
    parameters = list(model.parameters())
    report = lowmm.training.convert(model, "fp8_row", skip="0")
    assert report.skipped["lm_head"] == "the output head" and all(".1." in key for key in report.converted)
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert 1e-4 < tiny.token_error(tiny.logits(model), tiny.logits(plain)) < 0.1
    assert same_bits(tiny.logits(pickle.loads(pickle.dumps(model))), tiny.logits(model))
    reverted = lowmm.training.revert(copy.deepcopy(model))
    assert [type(each) for each in reverted.modules()] == [type(each) for each in plain.modules()]
    for each in (model, plain):
        lowmm.quantize_model(each, "fp32:int4z_g32")
    assert tiny.token_error(tiny.logits(copy.deepcopy(model)), tiny.logits(plain)) < 1e-5
    assert tiny.token_error(model(tiny.TOKENS).logits.detach(), tiny.logits(plain)) < 1e-5
    lowmm.dequantize_model(lowmm.training.revert(model))
    assert tiny.token_error(tiny.logits(model), tiny.logits(plain)) < 1e-5


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(128, 128)
        self.experts = tiny.language_model("gpt_oss").model.layers[0].mlp.experts

    def forward(self, x):
        return self.experts(self.first(x), x[:, :4].argsort()[:, :2], x[:, :2]).float().square().sum()


@pytest.mark.parametrize("recipe", RECIPES)
def test_autocast_checkpointing_and_compiling_change_little(device, recipe):
    torch.compiler.reset()
    model = converted(Block().to(device), recipe)

    def step(x):
        with torch.autocast(device.type, torch.bfloat16):
            assert model.first(x).dtype == torch.bfloat16
            return checkpoint(model, x, use_reentrant=False)

    x = torch.randn(70, 128, device=device)
    expected = gradients(model, torch.autocast(device.type, torch.bfloat16)(lambda each: each(x)))
    runs = [step]
    if recipe == "fp8_group:fp8_block" or device.type == "cuda":  # tracing is slow
        backend = "inductor" if device.type == "cuda" else "aot_eager"
        runs.append(torch.compile(step, fullgraph=True, dynamic=True, backend=backend))
    for run in runs:
        for actual, wanted in zip(gradients(model, lambda _, run=run: run(x)), expected, strict=True):
            assert actual.dtype == torch.float32 and error(actual, wanted) < (1e-5 if run is step else 0.1)


def test_ddp_and_fsdp2(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script = Path(__file__).with_name("two_trainers.py")
    subprocess.run([sys.executable, script, tmp_path], timeout=300, check=True)


def test_the_example_learns_alike_in_each_recipe(monkeypatch, capsys):
    sizes = ["--steps=20", "--batch=4", "--context=32", "--width=64", "--layers=1"]
    monkeypatch.setattr(sys, "argv", ["train_fp8.py", str(ROOT / "LICENSE"), *sizes])
    runpy.run_path(str(ROOT / "examples/train_fp8.py"), run_name="__main__")
    plain, *others = map(float, re.findall(r"final loss ([\d.]+)", capsys.readouterr().out))
    assert plain < 5.4 and others == pytest.approx([plain] * 3, rel=0.01)


def test_the_timed_variants_do_the_same_work(device):
    script = {"__name__": "training"}
    exec((ROOT / "python/measure/training.py").read_text(), script)
    script.update(DEVICE=device, HIDDEN=128, INTERMEDIATE=64, PROJECTIONS=((64, 128), (128, 256)))
    for make, _ in script["WORK"].values():
        plain, *others = (run() for run in make(40).values())
        for results in others:
            assert all(error(*pair) < 0.35 for pair in zip(results, plain, strict=True))
