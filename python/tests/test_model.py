"""quantize_model, and the layers that it makes."""

import copy
import gc

import numpy as np
import pytest
import tiny
import torch
from oracle import error, operand, same_bits
from torch import nn

import lowmm


def quantized_copy(model, kernel, **options):
    result = copy.deepcopy(model)
    return result, lowmm.quantize_model(result, kernel, **options)


@pytest.mark.parametrize("name", tiny.SETTINGS)
def test_language_models_compute_what_their_weights_say(device, name):
    original = tiny.language_model(name).to(device)
    model, report = quantized_copy(original, "fp32:int4z_g32")
    assert set(report.skipped.values()) <= {"the output head", "a router"}
    left = [key for key, p in model.named_parameters() if p.dim() > 1 and not key.endswith("bias")]
    assert all(
        any(word in key for word in ("embed", "wte", "wpe", "lm_head", ".gate.", "router")) for key in left
    )
    expected = tiny.logits(tiny.with_weights_of(model, original))
    assert tiny.token_error(tiny.logits(model), expected) < 1e-4
    assert tiny.token_error(tiny.logits(original), expected) > 1e-2


@pytest.mark.parametrize(
    ("kernel", "most"),
    [
        ("bf16", 0.02),
        ("bf16:int4_g128", 0.02),
        ("bf16:mxfp4", 0.02),
        ("fp8_row", 0.1),
        ("fp8_group:fp8_block", 0.1),
        ("int8_row", 0.05),
        ("nvfp4", 0.45),
    ],
)
def test_qwen3_moe_in_16_bits(device, kernel, most):
    original = tiny.language_model("qwen3_moe", torch.bfloat16).to(device)
    model, report = quantized_copy(original, kernel)
    assert report.converted["model.layers.1.mlp.experts"] == kernel
    assert tiny.token_error(tiny.logits(model), tiny.logits(tiny.with_weights_of(model, original))) < most
    assert model.generate(tiny.TOKENS[:1].to(device), min_new_tokens=3, max_new_tokens=3).shape == (1, 33)


@pytest.mark.parametrize("format", ["int4_g128", "int4z_g64", "int4_row"])
@pytest.mark.parametrize(
    ("dtype", "name"), [(torch.bfloat16, "bf16"), (torch.half, "fp16"), (torch.float, "fp32")]
)
def test_an_int4_name_alone_leaves_the_activations(device, format, dtype, name):
    original = nn.Linear(256, 8).to(device, dtype)
    (layer, report), (explicit, _) = (
        quantized_copy(original, kernel) for kernel in (format, f"{name}:{format}")
    )
    x = torch.randn(3, 256).to(device, dtype)
    assert report.converted == {"": f"{name}:{format}"} and torch.equal(layer(x), explicit(x))

    both, report = quantized_copy(original, f"{format}:{format}")
    assert report.converted == {"": f"{format}:{format}"} and error(both(x), layer(x)) > 0.02
    layer.load_state_dict(both.state_dict())
    assert torch.equal(layer(x), both(x))


def test_qwen3_moe_compiles_whole(device):
    model, _ = quantized_copy(tiny.language_model("qwen3_moe").to(device), "fp32:int4_g32")
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    # Not the same bits: when it is traced, transformers gives attention a mask where it otherwise has none.
    assert tiny.token_error(tiny.logits(compiled), tiny.logits(model)) < 1e-4


@pytest.mark.parametrize(("kernel", "most"), [("bf16", 0.02), ("fp8_row", 0.2)])
def test_wan_vae_keeps_its_causal_cache(device, kernel, most):
    from diffusers import AutoencoderKLWan

    original = AutoencoderKLWan(
        base_dim=8, z_dim=4, dim_mult=[1, 2, 2], num_res_blocks=1, temperal_downsample=[False, True]
    )
    original = original.to(device).eval()
    model, report = quantized_copy(original, kernel)
    assert len(report.converted) == sum(
        isinstance(layer, nn.Conv2d | nn.Conv3d) for layer in original.modules()
    )
    reference = tiny.with_weights_of(model, original)
    latent, video = torch.randn(1, 4, 3, 4, 5, device=device), torch.randn(1, 3, 5, 8, 8, device=device)
    with torch.no_grad():
        assert error(model.decode(latent).sample, reference.decode(latent).sample) < most
        assert error(model.encode(video).latent_dist.mean, reference.encode(video).latent_dist.mean) < most


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0), bias=False),
        lambda: nn.Conv2d(4, 6, 3, stride=(2,), padding=(1,)),
        lambda: nn.Conv3d(4, 6, 3, padding=np.int64(1)),
        lambda: nn.Conv2d(4, 6, 3, padding="same", dilation=2),
        lambda: nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"),
        lambda: nn.Conv3d(4, 6, 3, padding=(0, 1, 2), padding_mode="replicate"),
    ],
)
def test_convolutions(device, make):
    original = make().to(device)
    layer, _ = quantized_copy(original, "bf16")
    x = torch.randn(2, 4, *[7] * len(original.kernel_size), device=device)
    assert layer.weight.shape == original.weight.shape
    assert error(layer(x), original(x)) < 6e-3 and error(layer(x[0]), original(x[0])) < 6e-3
    assert layer(x).is_contiguous()


@pytest.mark.parametrize("format", lowmm.formats())
def test_a_layer_is_quantize_and_then_gemm(device, format):
    layer, _ = quantized_copy(nn.Linear(161, 24).to(device), f"{format}:int8_row")
    x = torch.randn(3, 2, 161, device=device).transpose(0, 1)
    a, w = operand(x.flatten(0, 1), format), layer.quantized.operand()
    expected = lowmm.gemm(a, w, layer.bias, out_dtype=torch.float32).view(2, 3, 24)
    # On a GPU the two calls may take different plans, which add in different orders.
    assert error(layer(x), expected) < 1e-6 if x.is_cuda else torch.equal(layer(x), expected)
    assert layer(x[0, 0].half()).dtype == torch.float16 and layer(x[:0]).shape == (0, 3, 24)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class ReadsItsWeight(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x.to(self.weight.dtype), self.weight, self.bias) + x @ self.weight.T


@pytest.mark.parametrize("kind", [Doubled, ReadsItsWeight])
def test_a_subclass_keeps_its_forward_and_its_hooks(kind):
    original = kind(32, 8)
    original.register_forward_hook(lambda layer, inputs, out: out + 1)
    layer, _ = quantized_copy(original, "fp32:int4_g32")
    x = torch.randn(3, 32)
    assert isinstance(layer, kind) and isinstance(layer, lowmm.nn.QuantizedLinear)
    expected = tiny.with_weights_of(layer, original)(x)
    assert error(layer(x), expected) < 1e-5
    assert error(torch.compile(layer, fullgraph=True, backend="eager")(x), expected) < 1e-5


@pytest.mark.parametrize(
    "write",
    [
        lambda layer, new: layer.weight.data.copy_(new[0]),
        lambda layer, new: setattr(layer, "weight", nn.Parameter(new)),
        lambda layer, new: setattr(layer.weight, "data", new.T),
        lambda layer, new: layer.weight.data.__setitem__(0, new[0]),
    ],
)
def test_a_weight_can_be_read_but_not_written(write):
    layer, _ = quantized_copy(nn.Linear(32, 8), "fp8_row")
    values = torch.zeros(8, 32)
    with pytest.raises(RuntimeError, match="cannot be changed"):
        write(layer, values)
    values[:] = layer.weight
    assert torch.equal(values, layer.quantized.values()) and np.array_equal(np.asarray(layer.weight), values)


def test_torchs_own_transformer_layer():
    original = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    layer, report = quantized_copy(original, "fp32:int4_g32")
    assert list(report.converted) == ["linear1", "linear2"] and "self_attn.out_proj" in report.skipped
    x = torch.randn(2, 5, 32)
    with torch.no_grad():
        assert error(layer(x), tiny.with_weights_of(layer, original)(x)) < 1e-5


def test_what_is_skipped_and_why():
    block = {"gate": nn.Linear(8, 2), "experts": nn.ModuleList([nn.Linear(8, 8)])}
    layers = {"moe": nn.ModuleDict(block), "gate": nn.Linear(8, 8), "kept": nn.Sequential(nn.Linear(8, 8))}
    layers |= {
        "depthwise": nn.Conv2d(4, 4, 1, groups=4),
        "conv": nn.Conv2d(4, 4, 1),
        "audio": nn.Conv1d(4, 4, 1),
    }
    layers |= {"normed": nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)), "lm_head": nn.Linear(8, 8)}
    model = nn.ModuleDict(layers)
    with pytest.warns(UserWarning, match='"typo" matches no layer'):
        report = lowmm.quantize_model(model, "bf16:int8_row", skip=["ke*", "typo"])
    assert list(report.converted) == ["moe.experts.0", "gate"]
    assert list(report.skipped) == ["moe.gate", "kept.0", "depthwise", "conv", "audio", "normed", "lm_head"]
    assert "converted 2 layers" in str(report) and "a router: moe.gate" in str(report)
    options = {"include_head": True, "include_routers": True, "conv_kernel": "fp8_tensor"}
    report = lowmm.quantize_model(model, "tf32", skip=lambda name, _: name == "kept.0", **options)
    assert report.converted == {"moe.gate": "tf32", "conv": "fp8_tensor", "lm_head": "tf32"}
    assert report.skipped["gate"] == "already quantized"


def test_layers_that_cannot_be_converted_go_on_working():
    model = nn.Sequential(nn.Linear(8, 8), nn.LazyBatchNorm1d(), nn.LazyLinear(8), nn.Linear(8, 8))
    model[0].quantized = False
    report = lowmm.quantize_model(model, "fp8_row")
    assert (list(report.skipped), list(report.converted)) == (["0", "2"], ["3"])
    assert model(torch.randn(2, 8)).shape == (2, 8)


def test_experts_whose_gate_depends_on_their_width():
    original = tiny.language_model("mixtral")
    original.model.layers[0].mlp.experts.act_fn = nn.LayerNorm(256, elementwise_affine=False)
    model, _ = quantized_copy(original, "fp32")
    assert tiny.token_error(tiny.logits(model), tiny.logits(original)) < 1e-4


@pytest.mark.parametrize("name", ["mixtral", "gelu_experts"])
def test_an_fp16_expert_may_pass_its_range_before_the_routing_weight(device, name):
    model = tiny.language_model(name, torch.float16).to(device)
    experts = model.model.layers[0].mlp.experts
    with torch.no_grad():
        experts.gate_up_proj.fill_(1 / 8)
        experts.down_proj.fill_(2)
    lowmm.quantize_model(model, "fp16")
    x = torch.ones(3, 128, dtype=torch.float16, device=device)
    ids, routing = torch.tensor([[0, 1]] * 3, device=device), torch.full((3, 2), 1 / 16, device=device)
    # Each expert gives 256 x 2 x 16 x 16 = 131072.
    assert torch.equal(experts(x, ids, routing), torch.full_like(x, 16384))


def test_a_failure_leaves_every_layer_working(monkeypatch):
    model = nn.Sequential(*[nn.Linear(32, 32) for _ in range(3)])
    x = torch.randn(2, 32)
    expected = model(x)
    with pytest.raises(ValueError, match=r"^kernel: "):
        lowmm.quantize_model(model, "bf16:int3")
    assert torch.equal(model(x), expected)

    allowed = [lowmm.pack]

    def pack_once(*arguments):
        if not allowed:
            raise torch.OutOfMemoryError
        return allowed.pop()(*arguments)

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr("lowmm.nn._stored.pack", pack_once)
        lowmm.quantize_model(model, "int8_row")
    assert error(model(x), expected) < 0.02
    assert list(lowmm.quantize_model(model, "int8_row").converted) == ["1", "2"]


def test_one_copy_of_the_weights_remains(device):
    def tensor_bytes():
        gc.collect()
        tensors = [entry for entry in gc.get_objects() if type(entry) in (torch.Tensor, nn.Parameter)]
        storages = [tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided]
        return sum({storage._cdata: storage.nbytes() for storage in storages}.values())

    before = tensor_bytes()
    model = nn.Sequential(*[nn.Linear(512, 512, bias=False, dtype=torch.bfloat16) for _ in range(5)])
    model[4].weight = model[0].weight
    report = lowmm.quantize_model(model, "bf16:int4_g128")
    model.to(device)
    quantized_bytes = 4 * (512 * 512 // 2 + 512 * 4 * 2)
    assert report.bytes_after == quantized_bytes <= tensor_bytes() - before <= 1.1 * quantized_bytes


@pytest.mark.parametrize("kernel", ["bf16:int4z_g64", "fp8_row", "nvfp4"])
def test_moves_and_casts_change_no_bit(device, kernel):
    model = nn.ModuleList([nn.Linear(161, 19, bias=False), nn.Conv3d(3, 5, 2, bias=False)])
    lowmm.quantize_model(model, kernel, conv_kernel="fp8_tensor:fp8_row")
    weights = [layer.quantized.state_dict() for layer in model]
    model.to(device).half().type(torch.bfloat16).to(device)
    assert model[0].weight.dtype == torch.bfloat16 and model[0].weight.device == device
    for moved in (model, copy.deepcopy(model).cpu()):
        assert all(map(same_bits, [layer.quantized.state_dict() for layer in moved], weights))


def test_autocast_gradients_and_wrong_inputs():
    layer, _ = quantized_copy(nn.Linear(32, 8, bias=False), "fp8_row")
    x = torch.randn(2, 32, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
        layer(x).sum().backward()
    assert error(x.grad[0], layer.weight.sum(0)) < 1e-2
    with pytest.raises(ValueError, match=r"^input: "):
        layer(x.T)
    with pytest.raises(TypeError, match=r"^input: "):
        layer(x.long())
