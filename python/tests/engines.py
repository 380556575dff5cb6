"""Small checkpoints for vLLM, and engines in this process that reach nothing beyond loopback."""
# ruff: noqa: E402  (vLLM reads its environment as it is imported)

import contextlib
import json
import os
from unittest import mock

import torch
import transformers
from test_pretrained import checkpoint_of
from writers import LAYOUTS

ENVIRONMENT = {
    **{"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
    **{"VLLM_HOST_IP": "127.0.0.1", "VLLM_LOOPBACK_IP": "127.0.0.1"},
    **{"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
    **{"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_CPU_OMP_THREADS_BIND": "nobind"},
    "VLLM_MLA_DISABLE": "1",  # its kernels take only DeepSeek's own sizes
}
os.environ.update(ENVIRONMENT)

import vllm
import vllm.ir
import vllm.plugins
from vllm.compilation import monitor
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    cleanup_dist_env_and_memory,
    init_distributed_environment,
    initialize_model_parallel,
)
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe.router import router_factory
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.models import registry
from vllm.platforms import current_platform

# vLLM would start another Python to look at each model's class, which takes longer than its test.
registry._run_in_subprocess = lambda function: function()

ON_GPU = current_platform.is_cuda()

SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 128}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "max_position_embeddings": 128}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
MODELS = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "mistral": {},
    "gemma": {},
    "gemma2": {"attn_logit_softcapping": None, "final_logit_softcapping": None, "query_pre_attn_scalar": 64},
    "qwen3_moe": {"moe_intermediate_size": 256, "norm_topk_prob": True, **EXPERTS},
    "mixtral": {"intermediate_size": 256, **EXPERTS},
    "gpt_oss": {"intermediate_size": 256, "sliding_window": 16, "max_position_embeddings": 131072, **EXPERTS},
    "deepseek_v3": {
        **{"num_key_value_heads": 4, "head_dim": 32, "qk_rope_head_dim": 32, "qk_nope_head_dim": 32},
        **{"v_head_dim": 64, "q_lora_rank": 128, "kv_lora_rank": 128, "first_k_dense_replace": 1},
        **{"moe_intermediate_size": 128, "n_routed_experts": 8, "num_experts_per_tok": 2},
        **{"n_group": 2, "topk_group": 1, "scoring_func": "sigmoid", "topk_method": "noaux_tc"},
    },
}
PROMPTS = [list(range(3 + i, 3 + i + length)) for i, length in enumerate((40, 3, 21, 9))]


def kernel_of(layout):
    kernel = {None: "bf16", "mxfp4": "bf16:mxfp4"}.get(layout) or LAYOUTS[layout][2]
    return "bf16:nvfp4" if kernel == "nvfp4" else kernel


def require_close(errors, kernel):
    """Within the rounding of the activations. A near tie may send a token to another expert."""
    limit = 0.03 if kernel.startswith(("bf16", "fp16")) else 0.12
    assert errors.median() < limit, errors
    assert errors.quantile(0.8) < 2 * limit, errors


def language_model(name):
    config = transformers.AutoConfig.for_model(name, **{**SIZES, **MODELS[name]})
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        for key, tensor in model.state_dict().items():  # so that a fault in any of these shows
            if key.endswith("bias"):
                tensor.normal_(std=0.1)
            elif "embed_tokens" in key and name.startswith("gemma"):  # which scales them up
                tensor.normal_(std=0.002)
            elif "norm" in key:
                tensor += 0.3 * torch.randn_like(tensor)
            elif key.endswith(("gate.weight", "router.weight")):
                tensor.normal_(std=0.1)
    return model


def checkpoint(folder, name, layout=None):
    """Writes it, with the settings that real ones have, and returns the FP32 model that it stands for."""
    model = language_model(name)
    if layout is None:
        model.save_pretrained(folder)
        return model
    reference = checkpoint_of(folder, name, layout, model=model)
    config = json.loads((folder / "config.json").read_text())
    plain = [name for name, _ in model.named_modules() if name.endswith((".gate", "lm_head", "_with_mqa"))]
    usual = {
        "gptq": {"desc_act": False, "sym": True},
        "awq": {"zero_point": True, "modules_to_not_convert": plain},
        "fp8": {"activation_scheme": "dynamic", "modules_to_not_convert": plain},
        "mxfp4": {},
    }.get(config["quantization_config"]["quant_method"], {"ignore": plain})
    config["quantization_config"] = usual | config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))
    return reference


@contextlib.contextmanager
def start_up_lines():
    lines = []
    # vLLM sets up its logging anew at times, which would remove a handler.
    with mock.patch("lowmm._vllm._report._logger.info", lambda text, *values: lines.append(text % values)):
        yield lines


@contextlib.contextmanager
def compiling_as_for_a_gpu():
    """On a CPU vLLM has a simpler compiler: no pieces, passes, cache, or operators for norms and experts."""
    if ON_GPU:
        yield
        return
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
    from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner

    platform = type(current_platform)
    update = platform.check_and_update_config

    def keep_compiler(config):
        compilation = config.compilation_config
        kept = compilation.mode, compilation.ir_enable_torch_wrap, list(compilation.custom_ops)
        update(config)
        compilation.mode, compilation.ir_enable_torch_wrap, compilation.custom_ops = kept
        compilation.compile_sizes = []
        compilation.pass_config.fuse_norm_quant = compilation.pass_config.fuse_act_quant = False  # CUDA alone

    def operator(runner):
        return (
            torch.ops.vllm.moe_forward if runner.shared_experts is None else torch.ops.vllm.moe_forward_shared
        )

    with (
        mock.patch.object(platform, "check_and_update_config", staticmethod(keep_compiler)),
        mock.patch.object(MoERunner, "_select_forward", operator),
        mock.patch.object(FixFunctionalizationPass, "__call__"),  # it looks up CUDA's operators
    ):
        yield


def clean_up():
    cleanup_dist_env_and_memory()
    torch.compiler.reset()
    torch.set_default_dtype(torch.float32)  # which a failed load leaves changed
    type(current_platform)._global_graph_pool = None  # torch refuses a pool whose graphs are all gone
    monitor.cudagraph_capturing_enabled = True  # one of 0.26's runners leaves it off, and the other needs it


def options(kernel=None, **others):
    return {
        **{"dtype": "bfloat16", "quantization": "lowmm", "skip_tokenizer_init": True, "max_logprobs": -1},
        **{"max_model_len": 64, "max_num_seqs": 4, "enable_prefix_caching": False},
        "max_num_batched_tokens": 16,  # so that batches mix chunks of prompts with decoding
        **{"kv_cache_memory_bytes": 1 << 25, "gpu_memory_utilization": 0.02},
        "additional_config": {"lowmm": {"kernel": kernel}} if kernel else {},
        **others,
    }


@contextlib.contextmanager
def engine(folder, compiled=False, **others):
    """Its `start_up` is lowmm's line."""
    with start_up_lines() as lines, compiling_as_for_a_gpu() if compiled else contextlib.nullcontext():
        try:
            llm = vllm.LLM(str(folder), **options(**{"enforce_eager": not compiled, **others}))
            llm.start_up = "\n".join(lines)
            yield llm
            llm.llm_engine.engine_core.shutdown()
        finally:
            clean_up()


@contextlib.contextmanager
def loaded_model(folder, compiled=False, **others):
    """With no engine, which the official wheel cannot run on a CPU. Its `start_up` gets lowmm's line."""
    vllm.plugins.load_general_plugins()
    with contextlib.ExitStack() as stack:
        lines = stack.enter_context(start_up_lines())
        if compiled:
            stack.enter_context(compiling_as_for_a_gpu())
        with mock.patch("vllm.triton_utils.HAS_TRITON", True):  # which a CPU's engine would need
            arguments = vllm.EngineArgs(str(folder), **options(enforce_eager=not compiled, **others))
            config = arguments.create_engine_config()
        stack.enter_context(set_current_vllm_config(config))
        if not ON_GPU and hasattr(router_factory, "CPURouter"):  # take a GPU's routers, which we replace
            stack.enter_context(mock.patch.object(router_factory, "current_platform", is_cpu=lambda: False))
        stack.enter_context(vllm.ir.enable_torch_wrap(compiled))
        stack.enter_context(torch.no_grad())
        stack.callback(clean_up)
        init_distributed_environment(1, 0, f"file://{folder}/rendezvous", 0, "nccl" if ON_GPU else "gloo")
        initialize_model_parallel()
        model = get_model(vllm_config=config)
        model.start_up = lines
        with set_forward_context(None, config):
            yield model


def generate(llm, new=6, **others):
    """The sequences, and the whole vocabulary's log-probabilities for each of their new tokens."""
    settings = vllm.SamplingParams(
        temperature=0, max_tokens=new, ignore_eos=True, logprobs=-1, detokenize=False
    )
    outputs = llm.generate(
        [{"prompt_token_ids": prompt} for prompt in PROMPTS], settings, use_tqdm=False, **others
    )
    steps = [step for output in outputs for step in output.outputs[0].logprobs]
    rows = torch.tensor([[step[token].logprob for token in range(len(step))] for step in steps])
    return [[*output.prompt_token_ids, *output.outputs[0].token_ids] for output in outputs], rows


def errors(actual, expected):
    """For each token, relative to the spread of its log-probabilities."""
    actual, expected = (rows - rows.mean(-1, keepdim=True) for rows in (actual, expected))
    return (actual - expected).norm(dim=-1) / expected.norm(dim=-1)


def errors_against(reference, llm, **others):
    sequences, actual = generate(llm, **others)
    with torch.no_grad():
        logits = [
            reference(torch.tensor([sequence[:-1]])).logits[0, len(prompt) - 1 :]
            for prompt, sequence in zip(PROMPTS, sequences, strict=True)
        ]
    return errors(actual, torch.cat(logits))
