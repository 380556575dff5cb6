"""A write to a quantized layer's weight takes effect, or raises and changes nothing."""

import copy
import io

import numpy as np
import pytest
import torch
import transformers
from oracle import error, same_bits
from torch import nn

import lowmm

MODES = [torch.no_grad, torch.enable_grad, torch.inference_mode]

WRITES = {
    "add_": lambda w: w.add_(1),
    "a negative factor": lambda w: w.mul_(-1),
    "a factor for each column": lambda w: w.mul_(torch.rand(w.shape[-1])),
    "rounded division": lambda w: w.div_(2, rounding_mode="floor"),
    "slice": lambda w: w.data[:2].zero_(),
    "transpose": lambda w: w.transpose(0, 1).mul_(2),
    "view": lambda w: w.detach().view(-1).fill_(0.5),
    "reshape": lambda w: w.reshape(-1)[1:][::2].zero_(),
    "view as bytes": lambda w: w.view(torch.uint8).zero_(),
    "chunk": lambda w: w.chunk(2)[1].zero_(),
    "iteration": lambda w: next(iter(w)).zero_(),
    "casts that change nothing": lambda w: w.float().cpu().contiguous().type_as(torch.ones(1)).zero_(),
    "setitem": lambda w: w.__setitem__(0, 1.0),
    "setitem by mask": lambda w: w.__setitem__(w > 0, 0.0),
    "setitem of a view": lambda w: w[0].__setitem__(torch.tensor([1]), 0.0),
    "out": lambda w: torch.add(w, 1, out=w[:]),
    "lowmm's out": lambda w: lowmm.gemm(torch.ones(len(w), 4), torch.ones(w[0].numel(), 4), out=w.flatten(1)),
    "foreach": lambda w: torch._foreach_add_([torch.ones(1), w], 1),
    "init": nn.init.xavier_uniform_,
    "init through a view": nn.init.orthogonal_,
    "parameter": lambda w: nn.Parameter(w, requires_grad=False).zero_(),
    "data": lambda w: setattr(w, "data", torch.ones(w.shape[1:])),
    "data of a view": lambda w: w[0].data.zero_(),
    "set_": lambda w: w.set_(torch.ones(w.shape)),
    "swap": lambda w: torch.utils.swap_tensors(w, torch.ones(w.shape)),
    "numpy": lambda w: w.numpy().fill(0),
    "numpy of a view": lambda w: np.asarray(w[0]).fill(0),
    "dlpack": lambda w: torch.from_dlpack(w).zero_(),
    "storage": lambda w: w.untyped_storage().fill_(0),
}


def quantized(layer, kernel="fp32:int8_row"):
    assert lowmm.quantize_model(layer, kernel, conv_kernel="fp8_tensor").converted
    return layer


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_refused(name):
    for layer in (nn.Linear(32, 8), transformers.pytorch_utils.Conv1D(8, 32), nn.Conv2d(4, 4, 2)):
        before = quantized(layer).state_dict()
        for mode in MODES:
            with (
                mode(),
                pytest.raises(
                    (RuntimeError, ValueError, BufferError), match=r"quantized|read-only|swap|storage"
                ),
            ):
                WRITES[name](layer.weight)
        assert same_bits(layer.state_dict(), before)


@pytest.mark.parametrize("mode", MODES)
def test_views_can_be_read_and_copies_written(mode):
    layer = quantized(transformers.pytorch_utils.Conv1D(8, 32))
    values, taken_before = layer.dequantized_weight().contiguous(), layer.weight
    reads = [
        lambda w: w.T[2:5],
        lambda w: w.view(-1),
        lambda w: w.data.chunk(2)[1],
        lambda w: w.T.reshape(-1),
    ]
    with mode():
        for read in reads:
            for weight in (layer.weight, taken_before):
                assert (
                    torch.equal(read(weight), read(values)) and read(weight).tolist() == read(values).tolist()
                )
        file = io.BytesIO()
        torch.save(layer.weight, file)
        file.seek(0)
        for own in (
            layer.weight.clone(),
            layer.weight[:].double(),
            copy.deepcopy(layer.weight),
            torch.load(file),
        ):
            assert type(own) is torch.Tensor and torch.equal(own.neg_().float(), -values)


@pytest.mark.parametrize("format", lowmm.formats())
def test_a_power_of_two_scales_a_weight_exactly(device, format):
    layer = quantized(nn.Linear(160, 8, bias=False, device=device), f"fp32:{format}")
    x = torch.randn(3, 160, device=device)
    before, address = layer(x), layer.quantized.packed.data_ptr()
    layer.weight *= 8
    layer.weight.data /= 2
    with torch.inference_mode():
        layer.weight.div_(torch.tensor(2.0))
    assert torch.equal(layer(x), 2 * before) and layer.quantized.packed.data_ptr() == address


@pytest.mark.parametrize("kernel", ["fp32:int4z_g32", "fp8_row", "nvfp4", "bf16"])
@pytest.mark.parametrize("write", ["add", "subtract", "copy", "assign"])
def test_a_whole_tensor_is_quantized_again(device, kernel, write):
    for plain in (nn.Linear(32, 8), transformers.pytorch_utils.Conv1D(8, 32), nn.Conv2d(4, 4, 2)):
        layer = quantized(copy.deepcopy(plain.to(device)), kernel)
        address, change = layer.quantized.packed.data_ptr(), torch.randn_like(plain.weight)
        plain.weight.data = new = layer.weight + change
        if write == "add":
            layer.weight.data += change
        elif write == "subtract":
            layer.weight.sub_(change, alpha=-1)
        elif write == "copy":
            layer.weight.data.copy_(new)
        else:
            layer.weight.data = new
        with pytest.raises(RuntimeError, match="not finite"):
            layer.weight.data += change / 0
        assert error(layer.weight.clone(), new) < 2 * error(quantized(plain, kernel).weight.clone(), new)
        assert layer.quantized.packed.data_ptr() == address


@pytest.mark.parametrize("format", [name for name in lowmm.formats() if name not in ("fp32", "fp16", "bf16")])
def test_a_change_of_under_half_a_step_is_kept_on_average(device, format):
    layer = quantized(nn.Linear(255, 256, device=device), f"fp32:{format}")
    before = layer.weight.clone()
    rounding = error(
        quantized(copy.deepcopy(plain := nn.Linear(255, 256)), f"fp32:{format}").weight.clone(), plain.weight
    )
    change = rounding / 5 * before.std() * torch.randn_like(before)
    layer.weight.data += change
    made = layer.weight - before
    assert float((made * change).sum() / change.square().sum()) == pytest.approx(1, abs=0.15)
    assert error(layer.weight.clone(), before + change) < 1.5 * rounding


def test_other_factors():
    layer, mx = quantized(nn.Linear(32, 8)), quantized(nn.Linear(32, 8), "mxfp4")
    values, mx_values = layer.weight.clone(), mx.weight.clone()
    layer.weight.mul_(0.3)
    for weight, factor in ((layer.weight, float("inf")), (mx.weight, 0.3), (mx.weight, 2.0**200)):
        with pytest.raises(RuntimeError, match="cannot be changed by the factor"):
            weight.mul_(factor)
    assert error(layer.weight.clone(), 0.3 * values) < 1e-6 and torch.equal(mx.weight, mx_values)


@pytest.mark.parametrize("name", ["add_", "slice", "transpose", "setitem", "data"])
def test_a_compiled_write_is_refused(name):
    torch.compiler.reset()
    layer = quantized(nn.Linear(32, 8))

    def write(x):
        WRITES[name](layer.weight)
        return layer(x)

    with pytest.raises(RuntimeError, match="cannot be changed"):
        torch.compile(write, backend="aot_eager")(torch.ones(32))


@pytest.mark.parametrize("mode", MODES)
def test_a_compiled_graph_reads_a_weight(mode):
    torch.compiler.reset()
    layer, x = quantized(nn.Linear(32, 8)), torch.randn(3, 32, requires_grad=True)

    def read(x):
        weight = layer.weight
        return nn.functional.linear(x.to(weight.dtype), weight)[:, :4] + x @ weight.data[4:].T

    with mode():
        assert error(torch.compile(read, fullgraph=True, backend="aot_eager")(x), read(x)) < 1e-5


def test_a_layer_that_reads_its_weight_can_be_exported():
    class Reader(nn.Linear):
        def forward(self, x):
            return x @ self.weight.T

    layer, x = quantized(Reader(32, 8)), torch.randn(3, 32)
    assert torch.equal(torch.export.export(layer, (x,)).module()(x), layer(x))


@torch.no_grad()
def test_rwkv_rescales_its_weights_at_the_first_call():
    sizes = {"hidden_size": 64, "num_hidden_layers": 3, "vocab_size": 32, "rescale_every": 1}
    plain = transformers.RwkvForCausalLM(transformers.RwkvConfig(**sizes)).eval()
    model, tokens = copy.deepcopy(plain), torch.arange(8)[None]
    for name in lowmm.quantize_model(model, "fp32:int4_g32").converted:
        plain.get_submodule(name).weight.copy_(model.get_submodule(name).weight)
    for training in (False, True):
        assert error(model.train(training)(tokens).logits, plain.train(training)(tokens).logits) < 1e-4
