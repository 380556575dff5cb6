"""linear() with the weights of quantized layers, alone and joined."""

import pytest
import torch
import writers
from oracle import error, rms_norm, same_bits
from torch import nn
from transformers.pytorch_utils import Conv1D

import lowmm
from lowmm import RmsNorm, cat_layers, linear
from lowmm.nn import QuantizedLinear, StoredWeight

K = 256
pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def converted(kernel, n=32, k=K, device="cpu", bias=True):
    layer = nn.Linear(k, n, bias, device=device)
    lowmm.quantize_model(layer, kernel)
    return layer


def loaded(folder, layout, n=32, device="cpu", **options):
    write, settings, _ = writers.LAYOUTS[layout]
    weight = lowmm.Checkpoint(writers.one_layer(folder, write(n, K, **options)[0], settings))["layer"]
    layer = nn.Linear(K, n, dtype=torch.bfloat16)
    QuantizedLinear.install(layer, {"quantized": StoredWeight(weight, torch.bfloat16)})
    return layer.to(device)


def is_the_layer(layer, x):
    return all(same_bits(linear(x, w, layer.bias), layer(x)) for w in (layer.weight, layer.quantized))


@pytest.mark.parametrize("kernel", ["fp8_row", "bf16:int4_g128", "fp16", "tf32", "nvfp4"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_converted_layers_weight_gives_the_layers_bits(device, kernel, dtype):
    assert is_the_layer(converted(kernel, device=device), torch.randn(2, 3, K, device=device).to(dtype))


@pytest.mark.parametrize("layout", ["gptq_act_order", "awq", "ct_fp8_static", "modelopt_nvfp4"])
def test_a_loaded_layers_weight_takes_its_order_and_scale_under_a_norm(device, tmp_path, layout):
    layer, x = loaded(tmp_path, layout, device=device), torch.randn(5, K, device=device).bfloat16()
    assert is_the_layer(layer, x)
    norm = RmsNorm(torch.rand(K, device=device) + 0.5, 1e-5)
    wanted = layer(rms_norm(x, norm).float().to(device))
    assert error(linear(x, layer.weight, layer.bias, norm=norm), wanted) < 1e-2


def test_keywords_replace_the_layers_settings(tmp_path):
    layer, x = loaded(tmp_path, "ct_fp8_static"), torch.randn(5, K).bfloat16()
    for options in ({"input_scale": 1e-3}, {"activations": "fp8_row"}, {"activations": "bf16"}):
        wanted = linear(x, layer.quantized.operand(), **options)
        assert same_bits(linear(x, layer.weight, **options), wanted)
        assert not same_bits(linear(x, layer.weight), wanted)
    q = lowmm.quantize(x, "fp8_row")
    assert same_bits(linear(q, layer.weight), linear(q, layer.quantized.operand()))


def test_fp32_input_is_narrowed_after_its_norm(device):
    layer, x = converted("fp16:int4_g128", device=device), 1e6 * torch.randn(5, K, device=device)
    norm = RmsNorm(torch.ones(K, device=device), 1e-5)
    result = linear(x, layer.weight, layer.bias, norm=norm)
    assert result.dtype == x.dtype and error(result, layer(lowmm.rms_norm(x, norm))) < 2e-3


def test_act_order_refuses_what_it_cannot_reorder(tmp_path):
    layer, x = loaded(tmp_path, "gptq_act_order"), torch.randn(5, K).bfloat16()
    with pytest.raises(ValueError, match=r"^x: is quantized already"):
        linear(lowmm.quantize(x, "fp8_row"), layer.weight)
    with pytest.raises(ValueError, match=r"^w: has the shape"):
        linear(x.repeat(1, 2), layer.weight)
    with pytest.raises(ValueError, match=r"^norm.weight: "):
        linear(x, layer.weight, norm=RmsNorm(torch.ones(2 * K), 1e-5))


def test_a_conv1ds_weight_stays_its_transpose():
    layer, x = Conv1D(K, K), torch.randn(5, K)
    lowmm.quantize_model(layer, "fp32:int4_g128")
    assert same_bits(linear(x, layer.quantized, layer.bias), layer(x))
    assert error(linear(x, layer.weight), x @ layer.weight.T) < 1e-5


@pytest.mark.parametrize("layout", ["gptq_act_order", "ct_fp8_static"])
@pytest.mark.parametrize("name", ["weight", "quantized"])
def test_a_compiled_call_takes_them_too(device, tmp_path, layout, name):
    torch.compiler.reset()
    layer, x = loaded(tmp_path, layout, device=device), torch.randn(5, K, device=device).bfloat16()
    norm = RmsNorm(torch.rand(K, device=device), 1e-5)

    def call(x):
        return linear(x, getattr(layer, name), norm=norm, act="silu_mul")

    assert same_bits(torch.compile(call, fullgraph=True, backend="aot_eager")(x), call(x))


@pytest.mark.parametrize("kernel", ["fp8_tensor", "fp8_group:fp8_block", "int4_g128", "bf16", "mxfp4"])
def test_converted_layers_join(device, kernel):
    layers = [converted(kernel, n, device=device, bias=n != 16) for n in (48, 16, 32)]
    joined, x = cat_layers(layers), torch.randn(5, K, device=device)
    assert isinstance(joined, nn.Linear) and (joined.in_features, joined.out_features) == (K, 96)
    assert same_bits(joined.weight.clone(), torch.cat([layer.weight for layer in layers]))
    assert error(joined(x), torch.cat([layer(x) for layer in layers], -1)) < 4e-3
    assert cat_layers(layers[1:2]).bias is None


@pytest.mark.parametrize("layout", ["gptq_v1", "gptq_act_order", "awq"])
def test_loaded_gate_and_up_join(device, tmp_path, layout):
    gate, up = (loaded(tmp_path / name, layout, device=device) for name in ("gate", "up"))
    joined, x = cat_layers([gate, up]), torch.randn(5, K, device=device).bfloat16()
    wanted = nn.functional.silu(gate(x).float()) * up(x)
    assert error(linear(x, joined.quantized, joined.bias, act="silu_mul"), wanted) < 1e-2


def test_the_largest_calibrated_scale_is_kept(tmp_path):
    layers = [loaded(tmp_path / name, "ct_fp8_static") for name in "qkv"]
    for layer, scale in zip(layers, (0.25, 0.5, 0.125), strict=True):
        layer.quantized.input_scale.fill_(scale)
    joined, x = cat_layers(layers), torch.randn(5, K).bfloat16()
    assert joined.quantized.input_scale == 0.5
    assert error(joined(x)[:, 32:64], layers[1](x)) < 4e-3


def test_layers_that_cannot_share_a_gemm_are_refused(tmp_path):
    fp8 = converted("fp8_tensor")
    orders = [loaded(tmp_path / str(seed), "gptq_act_order", act_order=seed) for seed in (1, 2)]
    for message, layers in (
        ("must be a list", fp8),
        ("is empty", []),
        ("must be a quantized linear layer", [fp8, nn.Linear(K, 8)]),
        ("its K is 128", [fp8, converted("fp8_tensor", k=128)]),
        ("weights' format", [fp8, converted("fp8_tensor:int4_g128")]),
        ("activations' format", [fp8, converted("bf16:fp8_tensor")]),
        ("calibrated", [fp8, loaded(tmp_path / "static", "ct_fp8_static")]),
        ("act-order", orders),
        ("global scale", [converted("nvfp4"), converted("nvfp4")]),
    ):
        with pytest.raises((TypeError, ValueError), match=f"^layers.*{message}"):
            cat_layers(layers)
