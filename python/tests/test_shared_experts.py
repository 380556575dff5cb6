"""A shared expert runs inside moe(), from the routed experts' batch, and still acts as its own layers."""

import copy

import accelerate
import peft
import pytest
import tiny
import torch
import transformers
from oracle import error, same_bits
from test_fused_models import agree, operators, pair

import lowmm

ONE_LAYER = {"num_hidden_layers": 1, "moe_intermediate_size": 128, "num_key_value_heads": 4}


def models(kernel="fp32:int4z_g32", widths=2, dtype=torch.float32):
    return pair("qwen2_moe", kernel, dtype, shared_expert_intermediate_size=128 * widths, **ONE_LAYER)


def is_inside(model):
    counts = operators(model)
    return (counts["lowmm::moe"], counts["lowmm::linear"], counts["lowmm::grouped_gemm"]) == (1, 3, 0)


@pytest.mark.parametrize(
    ("kernel", "widths", "most"),
    [
        ("bf16:int4_g128", 1, 0.02),
        ("bf16:int4z_row", 3, 0.02),
        ("bf16:mxfp4", 2, 0.02),
        ("bf16", 2, 0.02),
        ("fp8_row", 2, 0.1),
        ("fp8_group:fp8_block", 2, 0.1),
    ],
)
def test_it_keeps_its_values_and_their_one_copy(device, kernel, widths, most):
    fused, unfused = (model.to(device) for model in models(kernel, widths, torch.bfloat16))
    assert is_inside(fused) and agree(fused, unfused, most)
    assert same_bits(fused.state_dict(), unfused.state_dict())
    assert fused.get_memory_footprint() == pytest.approx(unfused.get_memory_footprint(), rel=0.01)
    with fused.model.layers[0].mlp.gate.register_forward_hook(lambda *_: None):  # each layer runs alone
        assert not operators(fused)["lowmm::unpack"] and agree(fused, unfused, most)

    other = models(kernel, widths, torch.bfloat16)[0].to(device)
    addresses = [buffer.data_ptr() for buffer in other.buffers()]
    other.load_state_dict(unfused.state_dict())
    assert addresses == [buffer.data_ptr() for buffer in other.buffers()]
    assert tiny.logits(other).equal(tiny.logits(fused))


@pytest.mark.parametrize("kernel", ["fp8_tensor", "fp8_tensor:fp8_row", "bf16:nvfp4"])
def test_a_scale_for_a_whole_tensor_keeps_it_apart(kernel):
    fused, unfused = models(kernel)
    assert not is_inside(fused) and not operators(fused)["lowmm::grouped_gemm"] and agree(fused, unfused, 0.1)


@pytest.mark.parametrize("name", ["deepseek_v3", "glm4_moe"])
def test_one_without_a_gate(tmp_path, name):
    fused, unfused = pair(name, first_k_dense_replace=0, n_shared_experts=2, **ONE_LAYER)
    fused.save_pretrained(tmp_path)
    for model in (fused, transformers.AutoModelForCausalLM.from_pretrained(tmp_path)):
        assert model.model.layers[0].mlp.experts.quantized_down.joined.shared == 2 and agree(model, unfused)


def test_other_formats_are_loaded_and_copies_are_fused():
    fused, unfused = models()
    assigned, reformatted = models()[0], models("int8_row")[0]
    assigned.load_state_dict(unfused.state_dict(), assign=True)
    reformatted.load_state_dict(unfused.state_dict())
    for each in (assigned, reformatted, copy.deepcopy(fused)):
        assert is_inside(each) and tiny.logits(each).equal(tiny.logits(fused))
    part = {key: value for key, value in models("int8_row")[1].state_dict().items() if "expert.down" in key}
    for model in (fused, unfused):
        model.model.layers[0].mlp.shared_expert.down_proj.load_state_dict(
            {key.partition("down_proj.")[2]: value for key, value in part.items()}
        )
    assert agree(fused, unfused, 0.02)


@pytest.mark.parametrize(
    "change",
    [
        lambda mlp: mlp.shared_expert.up_proj.weight.mul_(2),
        lambda mlp: mlp.experts.down_proj.mul_(2),
        lambda mlp: setattr(mlp.shared_expert, "act_fn", torch.nn.Tanh()),
        lambda mlp: setattr(mlp.shared_expert, "down_proj", torch.nn.Linear(256, 128)),
        lambda mlp: setattr(mlp.shared_expert.down_proj, "bias", torch.nn.Parameter(torch.ones(128))),
        lambda mlp: setattr(mlp, "shared_expert", torch.nn.Identity()),
    ],
)
def test_a_change_takes_effect(change):
    fused, unfused = models()
    before = tiny.logits(fused)
    for model in (fused, unfused):
        torch.manual_seed(1)
        change(model.model.layers[0].mlp)
    assert agree(fused, unfused) and tiny.token_error(tiny.logits(fused), before) > 1e-3


def test_an_id_past_the_routed_experts_is_skipped():
    x, ids, weights = torch.randn(2, 128), torch.tensor([[0, 8], [9, 3]]), torch.ones(2, 2)
    with torch.no_grad():
        assert error(*(model.model.layers[0].mlp.experts(x, ids, weights) for model in models())) < 1e-5


@pytest.mark.parametrize(
    "targets",
    [
        {"target_modules": ["q_proj"]},
        {"target_modules": ["up_proj"]},
        {"target_parameters": ["experts.down_proj"]},
    ],
)
def test_lora_gets_the_same_gradients(targets):
    gradients = []
    for model in models():
        torch.manual_seed(1)
        model = peft.get_peft_model(
            model, peft.LoraConfig(init_lora_weights=False, **{"target_modules": []} | targets)
        )
        model(tiny.TOKENS, labels=tiny.TOKENS).loss.backward()
        gradients.append(
            torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])
        )
    assert error(*gradients) < 1e-4


def test_it_is_offloaded_and_dequantized():
    fused, unfused = models()
    assert same_bits(*(lowmm.dequantize_model(copy.deepcopy(each)).state_dict() for each in (fused, unfused)))
    with torch.no_grad():
        offloaded = accelerate.cpu_offload(fused, "cpu")(tiny.TOKENS).logits
    assert tiny.token_error(offloaded, tiny.logits(unfused)) < 1e-5
