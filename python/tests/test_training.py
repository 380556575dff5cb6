"""Gradients through frozen quantized layers, against the dequantized model's."""

import copy

import pytest
import tiny
import torch
from oracle import error
from torch import nn

import lowmm


def beside_plain(model, kernel="fp32:int4z_g32", **options):
    lowmm.quantize_model(model, kernel, **options)
    return model, lowmm.dequantize_model(copy.deepcopy(model))


def loss(model):
    tokens = tiny.TOKENS.to(model.device)
    return model(tokens, labels=tokens).loss


def gradient_error(model, plain, run=loss):
    """The worst among the parameters that both train."""
    for each in (model, plain):
        run(each).backward()
    theirs = dict(plain.named_parameters())
    pairs = [(p.grad, theirs[name].grad) for name, p in model.named_parameters() if p.requires_grad]
    return max(error(ours, expected) for ours, expected in pairs if expected.norm() > 1e-6)


@pytest.mark.parametrize("name", tiny.SETTINGS)
def test_language_models(device, name):
    assert gradient_error(*beside_plain(tiny.language_model(name).to(device))) < 1e-3


def test_the_rounding_of_activations_is_passed_straight_through(device):
    assert gradient_error(*beside_plain(tiny.language_model("llama").to(device), "int8_row")) < 0.1


@pytest.mark.parametrize("compiled", [False, True])
def test_convolutions(device, compiled):
    layers = [nn.Conv2d(4, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, padding="same", padding_mode="reflect")]
    model, plain = beside_plain(nn.Sequential(nn.GroupNorm(2, 4), *layers).to(device), "fp16")
    if compiled:
        model.compile(fullgraph=True, backend="aot_eager")
    x = torch.randn(2, 4, 8, 8, device=device)
    assert gradient_error(model, plain, lambda each: each(x).square().sum()) < 5e-3


def test_compiled_layers_with_dynamic_shapes(device):
    torch.compiler.reset()
    experts = tiny.architecture("gpt_oss", num_hidden_layers=1).model.layers[0].mlp.experts
    model, plain = beside_plain(nn.ModuleList([nn.Linear(128, 128), experts]).to(device))
    x, ids = (
        torch.randn(5, 128, device=device, requires_grad=True),
        torch.rand(5, 8).argsort()[:, :2].to(device),
    )

    def run(layers):
        return layers[1](layers[0](x), ids, x[:, :2]).square().sum()

    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    assert gradient_error(model, plain, lambda each: (compiled if each is model else run)(each)) < 1e-3


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_no_weight_is_saved_for_the_backward_pass(name):
    model, _ = beside_plain(tiny.language_model(name))
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        model.model(tiny.TOKENS[:1, :2])
    assert 0 < max(sizes) < 64 * 128
