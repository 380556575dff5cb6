"""vLLM's whole engine with the plugin, on a GPU where there is one. scripts/test-vllm runs these."""

import re

import pytest
import torch

pytest.importorskip("vllm", reason="scripts/test-vllm has vLLM")

import engines
import peft
from engines import kernel_of, require_close
from vllm.lora.request import LoRARequest

gpu_only = pytest.mark.skipif(not engines.ON_GPU, reason="vLLM runs on the CPU")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


# Of two blocks. The first norm stays in the embedding's kernel, unless the input is also to be quantized.
FUSED = {
    ("llama", "ct_int4"): "2 activation, 3 norm, 4 residual",
    ("qwen3_moe", "gptq_v1"): "1 norm, 4 residual, 2 routing",
    ("qwen2", "ct_fp8_static"): "2 activation, 4 norm, 4 residual",
    ("qwen3", None): "2 activation, 3 norm, 4 residual",
    ("mistral", "awq"): "2 activation, 3 norm, 4 residual",
    ("gemma", "modelopt_fp8_rows"): "2 activation, 4 norm, 4 residual",
    ("gemma2", "block_fp8"): "2 activation, 4 norm",  # it has a norm before each residual
    ("deepseek_v3", "block_fp8"): "1 activation, 5 norm, 3 residual, 1 routing",
    ("gpt_oss", "mxfp4"): "1 norm, 4 residual, 2 routing",
}


@pytest.mark.parametrize(("name", "layout"), [*list(FUSED)[:2], *(slow(*case) for case in list(FUSED)[2:])])
def test_a_compiled_model_is_fused_and_computes_what_its_checkpoint_says(tmp_path, name, layout):
    reference = engines.checkpoint(tmp_path, name, layout)
    with engines.engine(tmp_path, compiled=True) as llm:
        require_close(engines.errors_against(reference, llm), kernel_of(layout))
        assert kernel_of(layout) in llm.start_up
        assert f"of them fused ({FUSED[name, layout]})" in llm.start_up


@pytest.mark.slow
def test_the_compile_cache_keeps_the_fusions_and_tells_kernels_apart(tmp_path, monkeypatch):
    from vllm.compilation.counter import compilation_counter

    engines.checkpoint(tmp_path, "llama")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    runs = []
    for kernel in ("int4_g32", "int4_g32", "int4_g128"):
        compiled = compilation_counter.num_aot_compiles
        with engines.engine(tmp_path, compiled=True, kernel=kernel) as llm:
            runs.append(
                (compilation_counter.num_aot_compiles - compiled, llm.start_up, engines.generate(llm)[1])
            )
    assert [run[0] for run in runs] == [1, 0, 1]
    assert "(8 bf16:int4_g32), 7 of them fused" in runs[0][1]
    assert runs[1][1] == runs[0][1]
    assert torch.equal(runs[1][2], runs[0][2])
    assert "(8 bf16:int4_g128), 7 of them fused" in runs[2][1]


@gpu_only
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("name", "layout"),
    [("llama", "ct_int4"), ("llama", "ct_fp8_static"), ("qwen3_moe", "gptq_v1"), ("qwen3_moe", "block_fp8")],
)
def test_the_same_log_probabilities_as_without_the_plugin(tmp_path, name, layout, compiled):
    engines.checkpoint(tmp_path, name, layout)
    with engines.engine(tmp_path, compiled) as llm:
        assert kernel_of(layout) in llm.start_up
        sequences, ours = engines.generate(llm)
    with engines.engine(tmp_path, quantization=None) as llm:
        assert not llm.start_up
        their_sequences, theirs = engines.generate(llm)
    # Once a near tie has chosen another token, the sequences have nothing more to do with each other.
    comparable = [
        own[:end] == other[:end]
        for prompt, own, other in zip(engines.PROMPTS, sequences, their_sequences, strict=True)
        for end in range(len(prompt), len(own))
    ]
    require_close(engines.errors(ours, theirs)[torch.tensor(comparable)], kernel_of(layout))


@pytest.mark.parametrize(
    ("name", "layout", "kernel"),
    [
        ("qwen3_moe", "gptq_v1", None),
        slow("llama", "modelopt_fp8", None),
        ("qwen3_moe", None, "bf16:int8_row"),
    ],
)
def test_reloading_replaces_the_weights_in_place(tmp_path, name, layout, kernel):
    def addresses(model):
        return {name: parameter.data_ptr() for name, parameter in model.named_parameters()}

    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        reference = engines.checkpoint(tmp_path / folder, name, layout)
    with engines.engine(tmp_path / "old", compiled=engines.ON_GPU, kernel=kernel) as llm:
        before = llm.apply_model(addresses)
        assert engines.errors_against(reference, llm).median() > 0.5
        llm.collective_rpc("reload_weights", kwargs={"weights_path": str(tmp_path / "new")})
        require_close(engines.errors_against(reference, llm), kernel or kernel_of(layout))
        assert llm.apply_model(addresses) == before


@pytest.mark.slow
def test_deepseek_against_vllms_own_kernels_on_the_same_values(tmp_path):
    """vLLM itself is up to 9% from transformers on this model, which would hide a small fault."""
    engines.checkpoint(tmp_path, "deepseek_v3", "awq")
    with engines.engine(tmp_path) as llm:
        _, ours = engines.generate(llm, new=1)
    with engines.engine(tmp_path / "plain", quantization=None) as llm:
        require_close(engines.errors(ours, engines.generate(llm, new=1)[1]), "bf16")


def test_lora_on_dense_layers(tmp_path):
    reference = engines.checkpoint(tmp_path, "llama", "gptq_v1")
    targets = ["q_proj", "v_proj", "o_proj", "gate_proj", "down_proj"]
    adapted = peft.get_peft_model(
        reference, peft.LoraConfig(r=8, target_modules=targets, init_lora_weights=False)
    )
    adapted.save_pretrained(tmp_path / "adapter")
    with engines.engine(tmp_path, compiled=engines.ON_GPU, enable_lora=True, max_lora_rank=8) as llm:
        assert "runs 8 layers (8 bf16:int4_g32)" in llm.start_up
        request = LoRARequest("adapter", 1, str(tmp_path / "adapter"))
        require_close(engines.errors_against(adapted, llm, lora_request=request), "bf16")
        assert engines.errors_against(adapted, llm).median() > 0.2


@pytest.mark.skipif(engines.ON_GPU and torch.cuda.device_count() < 2, reason="there is one GPU")
@pytest.mark.parametrize(
    ("name", "layout", "by_expert"),
    [
        ("qwen3_moe", "awq", False),
        slow("qwen3_moe", "gptq_v1", True),
        slow("llama", "ct_fp8_static", False),
        slow("gpt_oss", "mxfp4", False),
    ],
)
def test_tensor_and_expert_parallelism(tmp_path, capfd, name, layout, by_expert):
    reference = engines.checkpoint(tmp_path, name, layout)
    with engines.engine(tmp_path, tensor_parallel_size=2, enable_expert_parallel=by_expert) as llm:
        require_close(engines.errors_against(reference, llm), kernel_of(layout))
    (line,) = re.findall(r"lowmm \S+ runs .*", "".join(capfd.readouterr()))
    assert kernel_of(layout) in line
    assert "_proj " not in line.partition("Left to vLLM")[2]
    assert "experts" not in line
