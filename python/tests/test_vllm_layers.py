"""The layers of a model that vLLM has loaded with the plugin. They need no attention, nor a CPU wheel."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

pytest.importorskip("vllm", reason="scripts/test-vllm has vLLM")

import engines
import vllm
from engines import kernel_of, require_close
from writers import LAYOUTS

import lowmm
from lowmm._vllm import _choice, _kernels

# vLLM itself refuses GPTQ with zero points, and its newer releases act-order.
ACT_ORDER = [layout for layout in LAYOUTS if "act_order" in layout]
REFUSED = ["gptq_v1_zeros", "gptq_v2_rows", *([] if vllm.__version__.startswith("0.26") else ACT_ORDER)]


def first(result):
    return result[0] if isinstance(result, tuple) else result


def compare(model, reference, kernel):
    """The last block's projections and MLP."""
    ours, theirs = model.model.layers[-1], reference.model.layers[-1]
    attention = ours.attn if hasattr(ours, "attn") else ours.self_attn
    q, k, v, o = (getattr(theirs.self_attn, f"{name}_proj") for name in "qkvo")
    x = torch.randn(20, engines.SIZES["hidden_size"]).to(next(model.parameters()).dtype)
    for layer, expected in (
        (attention.qkv_proj, torch.cat([q(x.float()), k(x.float()), v(x.float())], -1)),
        (attention.o_proj, o(x.float())),
        (getattr(ours, "mlp", None) or ours.block_sparse_moe, first(theirs.mlp(x.float()[None]))[0]),
    ):
        actual = first(layer(x.to(next(model.parameters()).device, copy=True)))
        require_close(engines.errors(actual.float().cpu(), expected), kernel)


def left_to_vllm(model):
    return model.start_up[0].partition("Left to vLLM: ")[2]


def skip_unless_tuned(kernel):
    if engines.ON_GPU and not _kernels.is_tuned(*lowmm._formats.parse_kernel(kernel)):
        pytest.skip(f"vLLM keeps {kernel} on a GPU")


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *[
            ("llama" if layout in ACT_ORDER else "qwen3_moe", layout)
            for layout in LAYOUTS
            if layout not in REFUSED
        ],
        *[
            ("qwen2", "ct_nvfp4"),
            ("mixtral", "awq"),
            ("gpt_oss", "mxfp4"),
            ("qwen3_moe", None),
            ("gpt_oss", None),
        ],
    ],
)
def test_each_kind_of_checkpoint(tmp_path, name, layout):
    skip_unless_tuned(kernel_of(layout))
    reference = engines.checkpoint(tmp_path, name, layout)
    with engines.loaded_model(tmp_path) as model:
        compare(model, reference, kernel_of(layout))
        assert kernel_of(layout) in model.start_up[0]
        assert "_proj" not in left_to_vllm(model)
        assert "experts" not in left_to_vllm(model)


@pytest.mark.parametrize(
    ("name", "kernel", "dtype"),
    [
        ("qwen3_moe", "int4_g128", "bfloat16"),
        ("qwen3_moe", "fp8_row", "bfloat16"),
        ("qwen3_moe", "fp8_group:fp8_block", "bfloat16"),
        ("qwen2", "fp16:int4z_g32", "float16"),
        ("gpt_oss", "bf16:mxfp4", "bfloat16"),
    ],
)
def test_quantizing_on_loading(tmp_path, name, kernel, dtype):
    reference = engines.checkpoint(tmp_path, name).to(getattr(torch, dtype))
    report = lowmm.quantize_model(reference, kernel)
    with engines.loaded_model(tmp_path, kernel=kernel, dtype=dtype) as model:
        (converted,) = set(report.converted.values())
        compare(model, reference.float(), converted)
        assert f" {converted})" in model.start_up[0]
        blocks = [p.nbytes for name, p in model.model.layers.named_parameters() if "weight_packed" in name]
        others = [
            p.nbytes for name, p in model.model.layers.named_parameters() if "weight_packed" not in name
        ]
        assert sum(blocks) == pytest.approx(report.bytes_after, rel=0.01)
        assert sum(others) < 0.05 * sum(blocks)  # so there is no second copy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fused"),
    [("llama", "2 activation, 3 norm, 4 residual"), ("qwen3_moe", "1 norm, 4 residual, 2 routing")],
)
def test_the_fusions_in_a_model_without_attention(tmp_path, monkeypatch, name, fused):
    from vllm.model_executor.layers.attention import Attention

    monkeypatch.setattr(
        Attention, "forward", lambda self, query, *others, **options: query.flatten(1).flip(0)
    )
    engines.checkpoint(tmp_path, name, "ct_int4")
    with engines.loaded_model(tmp_path, compiled=True) as model:
        tokens = torch.arange(3, 15, device=next(model.parameters()).device)
        actual = model(tokens, tokens - 3)
        assert f"of them fused ({fused})" in model.start_up[0]
        for module in model.modules():
            module.do_not_compile = True
        expected = model(tokens, tokens - 3)
        require_close(engines.errors(actual.float(), expected.float()), "bf16")


def test_weights_are_quantized_one_layer_at_a_time(tmp_path):
    from lowmm._vllm import _dense

    engines.checkpoint(tmp_path, "llama")
    layers, unquantized = [], []
    create, store = _dense.LowmmQuantizingMethod.create_weights, _dense._store

    def created(self, layer, *arguments, **options):
        layers.append(layer)
        create(self, layer, *arguments, **options)

    def stored(*arguments):
        unquantized.append(sum(hasattr(layer, "weight") and not layer.weight.is_meta for layer in layers))
        return store(*arguments)

    with (
        mock.patch.object(_dense.LowmmQuantizingMethod, "create_weights", created),
        mock.patch.object(_dense, "_store", stored),
        engines.loaded_model(tmp_path, kernel="fp8_row"),
    ):
        assert unquantized == [1] * 8


def edit_settings(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config["quantization_config"])
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("kernel", [None, "fp8_block", "nvfp4"])
def test_a_nan_in_the_padding_of_a_batch_harms_no_token(tmp_path, kernel):
    engines.checkpoint(tmp_path, "llama", None if kernel else "ct_fp8_static")
    if kernel is None:
        edit_settings(
            tmp_path, lambda s: s["config_groups"]["group_0"]["input_activations"].update(dynamic=True)
        )
    with engines.loaded_model(tmp_path, kernel=kernel) as model:
        layer = model.model.layers[0].self_attn.o_proj
        x = torch.randn(4, layer.input_size, dtype=torch.bfloat16, device=layer.weight_packed.device)
        expected = first(layer(x))
        x[3] = torch.nan
        assert torch.equal(first(layer(x))[:3], expected[:3])


def test_zero_points_of_single_gptq_layers_are_not_dropped(tmp_path):
    engines.checkpoint(tmp_path, "llama", "gptq_v1")
    edit_settings(tmp_path, lambda settings: settings.update(dynamic={"+:.*o_proj": {"sym": False}}))
    with pytest.raises(ValueError, match="sym=False"), engines.loaded_model(tmp_path):
        pass


def test_weights_that_pass_by_the_loader_are_not_replaced_with_noise(tmp_path, monkeypatch):
    """Mamba 2 gives a projection its own loader, if the ranks outnumber its groups."""
    from vllm.model_executor.layers.linear import RowParallelLinear

    def with_own_loader(layer, *arguments, create=RowParallelLinear.__init__, **options):
        create(layer, *arguments, **options)
        layer.weight.weight_loader = lambda parameter, values: parameter.data.copy_(values)

    monkeypatch.setattr(RowParallelLinear, "__init__", with_own_loader)
    engines.checkpoint(tmp_path, "llama")
    with engines.loaded_model(tmp_path, kernel="fp8_row") as model:
        layer = model.model.layers[0].self_attn.o_proj
        with pytest.raises(RuntimeError, match=r"layers\.0\.self_attn\.o_proj: got no weights"):
            layer(torch.zeros(1, layer.input_size, dtype=torch.bfloat16, device=layer.weight_packed.device))


def test_mla_finds_the_weights_that_its_chunked_prefill_reads(tmp_path, monkeypatch):
    from vllm.model_executor.models import deepseek_v2

    def plain_attention(index_group_builder=None, **options):
        """MLA's own kernels take neither these sizes nor a CPU."""
        return deepseek_v2.DeepseekV2Attention(**options)

    monkeypatch.setattr(deepseek_v2, "DeepseekV2MLAAttention", plain_attention)
    monkeypatch.setattr(vllm.config.ModelConfig, "use_mla", True)
    engines.checkpoint(tmp_path, "deepseek_v3")
    with engines.loaded_model(tmp_path, kernel="fp8_row", load_format="dummy") as model:
        attention = model.model.layers[0].self_attn
        assert attention.kv_b_proj.weight.dtype == torch.bfloat16
        assert "kv_b_proj and 1 more (MLA reads its weights)" in left_to_vllm(model)
        assert not attention.o_proj.quant_method.why_empty


def test_the_line_says_what_is_left_and_why(tmp_path):
    engines.checkpoint(tmp_path, "qwen3_moe", "gptq_v1")
    with engines.loaded_model(tmp_path) as model:
        assert model.start_up[0] == (
            f"lowmm {lowmm.__version__} runs 6 layers (6 bf16:int4_g32), 2 of them fused (2 routing); "
            "the other fusions need vLLM's compiler. Left to vLLM: model.layers.0.mlp.gate and 1 more "
            "(a router); lm_head (the output head)."
        )


def test_vllm_keeps_every_layer_on_a_device_without_tuned_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(_kernels, "why_unfit", lambda device: "lowmm has no tuned kernels for sm_80")
    reference = engines.checkpoint(tmp_path, "llama")
    with engines.loaded_model(tmp_path) as model:
        compare(model, reference, "bf16")
        assert "runs 0 layers" in model.start_up[0]
        assert left_to_vllm(model).endswith("qkv_proj and 8 more (lowmm has no tuned kernels for sm_80).")


@pytest.mark.parametrize(
    ("options", "reason"), [({}, "VLLM_BATCH_INVARIANT"), ({"cpu_offload_gb": 1}, "offloads")]
)
def test_vllm_keeps_every_layer_under_an_option_that_needs_its_own(tmp_path, monkeypatch, options, reason):
    monkeypatch.setattr(_choice, "envs", mock.Mock(VLLM_BATCH_INVARIANT=not options))
    engines.checkpoint(tmp_path, "llama")
    with engines.loaded_model(tmp_path, **options) as model:
        assert "runs 0 layers" in model.start_up[0]
        assert reason in left_to_vllm(model)


def test_each_kernel_that_the_library_lists_as_tuned_counts_as_such():
    program = Path(lowmm.__file__).with_name("bin") / "lowmm"
    listing = subprocess.run([program, "list"], capture_output=True, text=True, check=True).stdout
    names = [
        line.split()[0] for line in listing.partition("Tuned kernels")[2].split("\n\n")[0].splitlines()[1:]
    ]
    pairs = [lowmm._formats.parse_kernel(name) for name in names if not name.startswith(("fp32", "tf32"))]
    assert len(pairs) > 30
    assert [pair for pair in pairs if not _kernels.is_tuned(*pair)] == []
    assert not any(
        _kernels.is_tuned(*pair) for pair in [("bf16", "mxfp8"), ("fp8_row", "int4_g32"), ("bf16", "fp16")]
    )


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        (None, {"kernel": "int3"}, 'kernel: "int3" is not a format'),
        (None, {"kernel": 4}, "lowmm.kernel: "),
        (None, {"kernel": "fp16"}, "kernel: is fp16, but the model is bf16"),
        (None, {"kernel": "fp32:int4_g128"}, "activations are bf16"),
        (None, {"additional_config": {"lowmm": "fp8_row"}}, "its only option is the kernel"),
        ({"quant_method": "fp8", "activation_scheme": "dynamic"}, {"kernel": "fp8_row"}, "quantized already"),
        ({"quant_method": "lowmm"}, {}, "cannot load a folder that lowmm has saved"),
        ({"quant_method": "torchao"}, {}, "lowmm reads no torchao checkpoints"),
    ],
)
def test_bad_input_is_named_at_once(tmp_path, settings, options, message):
    engines.checkpoint(tmp_path, "llama")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | ({"quantization_config": settings} if settings else {}))
    )
    with pytest.raises(ValueError, match=message):  # before an engine or a worker is started
        vllm.EngineArgs(str(tmp_path), **engines.options(**options)).create_engine_config()


def test_without_the_flag_lowmm_is_not_even_imported(tmp_path):
    engines.checkpoint(tmp_path, "llama", "gptq_v1")
    program = f"""
import sys, vllm, vllm.plugins
from vllm.model_executor.models import registry
registry._run_in_subprocess = lambda function: function()
vllm.plugins.load_general_plugins()
config = vllm.config.ModelConfig({str(tmp_path)!r}, skip_tokenizer_init=True)
assert "gptq" in config.quantization and "_lowmm_vllm" in sys.modules and "lowmm" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_vllm_that_no_longer_fits_is_named(monkeypatch):
    import _lowmm_vllm

    for name in [name for name in sys.modules if name.startswith("lowmm._vllm")]:
        if not name.endswith("_passes"):  # which defines an operator
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(lowmm, "_vllm", lowmm._vllm)
    monkeypatch.delattr("vllm.model_executor.model_loader.reload.layerwise.initialize_online_processing")
    with pytest.raises(RuntimeError, match=r"does not fit vLLM .*initialize_online_processing"):
        _lowmm_vllm.LowmmConfig()
