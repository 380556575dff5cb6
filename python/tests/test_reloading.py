"""Loading weights of the same form keeps every address, since a captured CUDA graph holds them."""

import pytest
import tiny
import torch
from oracle import same_bits
from torch import nn

import lowmm


class Block(nn.Module):
    """One layer of each kind, with calibrated input scales and act-order wherever a layer can have them."""

    def __init__(self, input_scale, device):
        super().__init__()
        self.conv = nn.Conv2d(16, 128, 1)
        self.linear = nn.Linear(128, 128)
        self.experts = tiny.language_model("gpt_oss").model.layers[0].mlp.experts
        self.to(device, torch.bfloat16)
        lowmm.quantize_model(self, "fp8_tensor", skip="experts")
        lowmm.quantize_model(self, "bf16:int4_g32")
        extras = {
            "conv.quantized.input_scale": torch.tensor(input_scale),
            "linear.quantized.input_scale": torch.tensor(input_scale),
            "linear.quantized.order": torch.randperm(128).int(),
            "experts.quantized_gate_up.order": torch.rand(4, 128).argsort().int(),
        }
        self.load_state_dict(self.state_dict() | extras)

    @torch.no_grad()
    def forward(self, image, ids, weights):
        tokens = self.conv(image).flatten(2)[0].T
        return self.experts(self.linear(tokens), ids, weights)


def inputs(device):
    """Values that saturate FP8 under the smaller of the tests' input scales, so a stale scale shows."""
    image = torch.randn(1, 16, 4, 4).to(device, torch.bfloat16) * 4
    return image, torch.rand(16, 4).argsort()[:, :2].contiguous().to(device), torch.rand(16, 2).to(device)


def by_state_dict(model, other, folder):
    model.load_state_dict(other.state_dict())


def by_file(model, other, folder):
    lowmm.save(other, folder / "file")
    lowmm.load(model, folder / "file")


@pytest.mark.parametrize("reload", [by_state_dict, by_file])
def test_addresses_stay(device, tmp_path, reload):
    model, other, arguments = Block(0.001, device), Block(0.05, device), inputs(device)
    held = [tensor.detach() for tensor in (*model.parameters(), *model.buffers())]
    reload(model, other, tmp_path)
    now = [*model.parameters(), *model.buffers()]
    assert [tensor.data_ptr() for tensor in now] == [tensor.data_ptr() for tensor in held]
    assert torch.equal(model(*arguments), other(*arguments))


@pytest.mark.parametrize("reload", [by_state_dict, by_file])
def test_a_captured_graph_sees_the_new_weights(gpu, tmp_path, reload):
    model, other, arguments = Block(0.001, gpu), Block(0.05, gpu), inputs(gpu)
    old = model(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = model(*arguments)
    graph.replay()
    assert torch.equal(result, old)
    reload(model, other, tmp_path)
    graph.replay()
    assert torch.equal(result, other(*arguments)) and not torch.equal(result, old)


def test_an_earlier_state_dict_brings_the_weights_back():
    model, arguments = Block(0.001, "cpu"), inputs("cpu")
    stored = model.linear.quantized
    expected, state = model(*arguments), stored.state_dict()
    stored.load_state_dict(Block(0.05, "cpu").linear.quantized.state_dict())
    stored.load_state_dict(state)
    assert torch.equal(model(*arguments), expected)


def test_weights_that_were_quantized_in_inference_mode():
    layer, other = (nn.Linear(32, 8, bias=False) for _ in range(2))
    with torch.inference_mode():
        lowmm.quantize_model(nn.Sequential(layer, other), "fp8_row")
    layer.load_state_dict(other.state_dict())
    assert same_bits(layer.state_dict(), other.state_dict())
