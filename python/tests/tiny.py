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


def video_transformer():
    """diffusers keeps its time embedder, norms and modulation tables in FP32."""
    from diffusers import WanTransformer3DModel

    sizes = {"num_attention_heads": 2, "attention_head_dim": 24, "ffn_dim": 64, "num_layers": 1}
    return WanTransformer3DModel(in_channels=4, out_channels=4, text_dim=32, freq_dim=32, **sizes).eval()


def denoised(model):
    seed = torch.Generator().manual_seed(1)
    latent, text = torch.randn(1, 4, 1, 4, 4, generator=seed), torch.randn(1, 3, 32, generator=seed)
    with torch.no_grad():
        return model(latent.to(model.dtype), torch.tensor([300]), text.to(model.dtype)).sample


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
