"""`lowmm advise` counts the matrices that transformers builds from the same config, or refuses it."""

import dataclasses
import json
import re
import subprocess
from pathlib import Path

import pytest
import torch
import transformers

import lowmm

PROGRAM = next(path for folder in lowmm.__path__ for path in Path(folder).glob("bin/lowmm"))
TYPES = re.findall(
    r'^    \{"([\w-]+)",', (Path(__file__).parents[2] / "bench/model/families.cpp").read_text(), re.M
)
NO_MATRICES = re.compile(r"bias|conv1d|position|wpe|token_type|pooler|cls_token|patch_emb")

# No two sizes are equal, so that none can stand in for another.
SIZES = dict(hidden_size=96, num_hidden_layers=7, num_attention_heads=6, num_key_value_heads=3, head_dim=20)
SIZES |= dict(
    vocab_size=211, intermediate_size=104, n_inner=104, ffn_dim=104, ffn_hidden_size=104, hidden_dim=104
)
SIZES |= dict(intermediate_size_mlp=136, moe_intermediate_size=40, embedding_size=96, pad_token_id=0)
SIZES |= {key: 10 for key in ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")}
SIZES |= {key: 4 for key in ("num_experts_per_tok", "moe_k", "top_k_experts")}
SIZES |= {key: 5 for key in ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")}
SIZES |= dict(
    shared_expert_intermediate_size=56, moe_shared_expert_intermediate_size=56, shared_intermediate_size=56
)
SIZES |= dict(first_k_dense_replace=2, num_dense_layers=2, moe_layer_start_index=2, moe_layer_end_index=5)
SIZES |= dict(moe_layer_interval=2, decoder_sparse_step=2, interleave_moe_layer_step=2, mlp_only_layers=[3])
SIZES |= dict(q_lora_rank=44, kv_lora_rank=28, qk_nope_head_dim=14, qk_rope_head_dim=8, v_head_dim=18)
SIZES |= dict(index_n_heads=9, index_head_dim=22, linear_key_head_dim=26, linear_value_head_dim=30)
SIZES |= dict(linear_num_key_heads=11, linear_num_value_heads=33, mamba_num_heads=12, mamba_head_dim=34)
SIZES |= dict(n_groups=2, ssm_state_size=13, moe_latent_size=48, hidden_size_per_layer_input=17)
SIZES |= dict(vocab_size_per_layer_input=199, attention_types=[[["global"], 7]])

# The model around this one decides, and its default is the other.
UNTIED = {"qwen3_vl_moe_text": dict(tie_word_embeddings=False)}

VARIANTS = [
    ("falcon", dict(new_decoder_architecture=True, num_kv_heads=2)),
    ("falcon", dict(multi_query=False)),
    ("gpt_bigcode", dict(multi_query=False)),
    ("deepseek_v2", dict(q_lora_rank=None)),
    ("glm_moe_dsa", dict(index_topk_freq=3, index_skip_topk_offset=3)),
    ("glm_moe_dsa", dict(index_topk_pattern="FSSFFSS")),
    ("nemotron_h", dict(hybrid_override_pattern="M-ME*EM", moe_latent_size=None)),
    ("qwen3_next", dict(full_attention_interval=3)),
    ("gemma4_text", dict(enable_moe_block=True, attention_k_eq_v=True, num_global_key_value_heads=1)),
    (
        "gemma4_text",
        dict(num_hidden_layers=12, num_kv_shared_layers=4, use_double_wide_mlp=True, global_head_dim=24),
    ),
]


def advise(folder, config, *arguments):
    (folder / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    return subprocess.run(
        [PROGRAM, "advise", folder, *arguments], capture_output=True, text=True, check=False
    )


def counted(folder, config):
    done = advise(folder, config, "--dry-run")
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1])


def built(config):
    """The values in the matrices and token embeddings of transformers' model."""
    encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.model_type == "vit"
    whole = not encoder and type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    with torch.device("meta"):
        model = (transformers.AutoModelForCausalLM if whole else transformers.AutoModel).from_config(config)
    matrices = [p for name, p in model.named_parameters() if p.dim() > 1 and not NO_MATRICES.search(name)]
    if not whole and not encoder:  # the text part of a larger model, which holds its untied head
        matrices.append(model.get_input_embeddings().weight)
    return sum(matrix.numel() for matrix in matrices)


def small(model_type, **settings):
    kind = transformers.CONFIG_MAPPING[model_type]
    fields = {field.name for field in dataclasses.fields(kind)}
    sizes = {
        kind.attribute_map.get(key, key) if key not in fields else key: size for key, size in SIZES.items()
    }
    sizes = {key: size for key, size in sizes.items() if key in fields}
    if "kv_lora_rank" in sizes:
        sizes.pop("head_dim", None)
    return {"model_type": model_type} | sizes | UNTIED.get(model_type, {}) | settings


@pytest.mark.parametrize(("model_type", "settings"), [(name, {}) for name in TYPES] + VARIANTS)
def test_counts_what_transformers_builds(tmp_path, model_type, settings):
    given = small(model_type, **settings)
    config = transformers.AutoConfig.for_model(**given)
    expected = built(config)
    assert counted(tmp_path, given) == expected
    assert counted(tmp_path, config.to_json_string()) == expected


@pytest.mark.parametrize("model_type", TYPES)
def test_a_silent_config_has_the_defaults_of_transformers(tmp_path, model_type):
    spelled_out = transformers.AutoConfig.for_model(model_type, **UNTIED.get(model_type, {})).to_json_string()
    silent, full = (advise(tmp_path, each, "--dry-run") for each in ({"model_type": model_type}, spelled_out))
    assert (silent.stdout, silent.returncode) == (full.stdout, full.returncode)


@pytest.mark.parametrize(
    ("model_type", "tied", "kernel"),
    [
        *[("llama", True, kernel) for kernel in ("bf16:int4_g128", "bf16:int8_g32", "fp8_row", "bf16:nvfp4")],
        ("llama", False, "bf16:int4z_g32"),
        ("qwen2_moe", True, "bf16:int4_g128"),
    ],
)
def test_quantize_model_reaches_the_memory_figure(tmp_path, model_type, tied, kernel):
    sizes = dict(hidden_size=256, intermediate_size=256, vocab_size=1000, head_dim=64, num_hidden_layers=2)
    if model_type != "llama":
        sizes |= dict(moe_intermediate_size=128, shared_expert_intermediate_size=128)
    config = transformers.AutoConfig.for_model(
        **small(model_type, num_attention_heads=4, num_key_value_heads=2, **sizes), tie_word_embeddings=tied
    )
    flags = ["--device=cpu", "--threads=1", "--samples=1", "--tokens=1", f"--kernels=lowmm/{kernel}"]
    done = advise(tmp_path, config.to_json_string(), *flags, "--json", tmp_path / "run.json")
    assert done.returncode == 0, done.stderr
    passes = json.loads((tmp_path / "run.json").read_text())["advice"]["passes"]
    (figure,) = {each["weight_bytes"] for each in passes if each["kernel"] == kernel}

    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    lowmm.quantize_model(model, kernel)
    held = {tensor.data_ptr(): tensor.nbytes for tensor in model.state_dict().values()}
    assert figure == pytest.approx(sum(held.values()), rel=0.005)
