"""Small models with random weights."""

import copy

import torch
import transformers

SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 96}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0}
SIZES |= {"bos_token_id": 1, "eos_token_id": 2}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
SETTINGS = {
    "llama": {"model_type": "llama", "tie_word_embeddings": True},
    "gpt2": {"model_type": "gpt2"},
    "qwen3_moe": {"model_type": "qwen3_moe", "moe_intermediate_size": 128, **EXPERTS},
    "mixtral": {"model_type": "mixtral", **EXPERTS},
    "gelu_experts": {"model_type": "mixtral", "hidden_act": "gelu", **EXPERTS},
    "gpt_oss": {"model_type": "gpt_oss", **EXPERTS},
    "llama4": {"model_type": "llama4_text", "intermediate_size_mlp": 256, **EXPERTS},
    # Its experts' activation is a function, where the others have a module.
    "lfm2_moe": {
        "model_type": "lfm2_moe",
        "layer_types": ["full_attention"] * 2,
        "num_dense_layers": 1,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
    },
}
TOKENS = torch.arange(3, 63).view(2, 30)


def language_model(name, dtype=torch.float32):
    config = transformers.AutoConfig.for_model(**SIZES, **SETTINGS[name])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if key.endswith("bias") or "experts" in key:  # so that a fault in either shows in the logits
                parameter.normal_(std=0.1)
    return model


# What the architectures that have these settings need to be small.
SMALL = {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 64, "intermediate_size_mlp": 256}
SMALL |= {"num_experts": 8, "num_local_experts": 8, "n_routed_experts": 8, "moe_num_experts": 8}
SMALL |= {"num_experts_per_tok": 2, "moe_k": 2, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
SMALL |= {"q_lora_rank": 64, "kv_lora_rank": 64, "qk_rope_head_dim": 32, "qk_nope_head_dim": 32}
SMALL |= {"v_head_dim": 32, "ffn_dim": 256, "word_embed_proj_dim": 128, "rotary_dim": 16}
SMALL |= {"vocab_size_per_layer_input": 96, "moe_shared_expert_intermediate_size": 64}


def config_of(model_type, **settings):
    usual = transformers.AutoConfig.for_model(model_type)
    sizes = SIZES | {name: size for name, size in SMALL.items() if hasattr(usual, name)}
    if hasattr(usual, "kv_lora_rank"):
        sizes["num_key_value_heads"] = sizes["num_attention_heads"]
    if isinstance(getattr(type(usual), "head_dim", None), property):
        del sizes["head_dim"]
    return transformers.AutoConfig.for_model(model_type, **sizes | settings)


@torch.no_grad()
def architecture(model_type, auto=transformers.AutoModelForCausalLM, **settings):
    """Its gains, biases, routers and experts are random, so that a fault in any of them shows."""
    model = auto.from_config(config_of(model_type, **settings), dtype=torch.float32).eval()
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point() and (tensor.dim() != 2 or len(tensor) <= 8 or "expert" in key):
            tensor.add_(0.1 * torch.randn_like(tensor))
    return model


def video_transformer():
    """diffusers keeps its time embedder, norms and modulation tables in FP32."""
    from diffusers import WanTransformer3DModel

    sizes = {"num_attention_heads": 2, "attention_head_dim": 24, "ffn_dim": 64, "num_layers": 1}
    return WanTransformer3DModel(in_channels=4, out_channels=4, text_dim=32, freq_dim=32, **sizes).eval()


def denoised(model, device="cpu"):
    seed = torch.Generator().manual_seed(1)
    latent, text = torch.randn(1, 4, 1, 4, 4, generator=seed), torch.randn(1, 3, 32, generator=seed)
    with torch.no_grad():
        latent, text = (part.to(device, model.dtype) for part in (latent, text))
        return model(latent, torch.tensor([300], device=device), text).sample


def logits(model):
    with torch.no_grad():
        return model(TOKENS.to(model.device)).logits


def token_error(actual, expected):
    """The median over tokens, since a near tie may send one of them to another expert."""
    actual, expected = actual.cpu().double(), expected.cpu().double()
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).median())


def with_weights_of(quantized, original):
    """A copy of `original`, which torch runs, holding the values that `quantized` holds."""
    reference = copy.deepcopy(original)
    for name, layer in quantized.named_modules():
        for parameter, child in getattr(layer, "CHILDREN", {}).items():
            target = getattr(reference.get_submodule(name), parameter, None)
            if target is not None:
                view = layer.oriented(layer, target.data)
                view.copy_(getattr(layer, child).plain().dequantize())
    return reference
