"""Writes small checkpoints with each producer's own package, and beside them what that package reads back.

    python write.py PRODUCER FOLDER [CASE...]

Each producer pins its own transformers, so run this in an environment of its own; lowmm is not needed.
check.py then compares lowmm's readers with the results.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = torch.randint(0, 512, (8, 64), generator=torch.Generator().manual_seed(0))
SAMPLES = [{"input_ids": row[None], "attention_mask": torch.ones_like(row)[None]} for row in TOKENS]
Weights = dict[str, torch.Tensor]


def small_model(folder: Path, dtype: torch.dtype, experts: bool = False) -> str:
    """Saves a model with random weights, and returns where."""
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 2, "vocab_size": 512}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
    config = (
        transformers.Qwen3MoeConfig(**sizes, moe_intermediate_size=128, num_experts=4, num_experts_per_tok=2)
        if experts
        else transformers.LlamaConfig(**sizes)
    )
    torch.manual_seed(0)
    source = folder.with_name(folder.name + ".source")
    transformers.AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(source)
    transformers.AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(source)
    return str(source)


def expect(folder: Path, weights: Weights, model: Any = None) -> None:
    """Keeps weights [N, K] by their layers' names, and the model's logits if the producer can run it."""
    tensors = {name: weight.detach().clone().contiguous() for name, weight in weights.items()}
    if model is not None:
        with torch.no_grad():
            tensors |= {"tokens": TOKENS[:1].clone(), "logits": model(TOKENS[:1]).logits.float()}
    save_file(tensors, folder.with_name(folder.name + ".expected"))


def gptqmodel(folder: Path, experts: bool = False, **settings: Any) -> None:
    from gptqmodel import GPTQModel, QuantizeConfig

    config = QuantizeConfig(**{"bits": 4, "device": "cpu", "offload_to_disk": False, **settings})
    model = GPTQModel.load(small_model(folder, torch.float16, experts), config, dtype=torch.float16)
    model.quantize([{key: value[0].tolist() for key, value in row.items()} for row in SAMPLES])
    model.save(str(folder))
    model = GPTQModel.load(str(folder), backend="gptq_torch", device="cpu", dtype=torch.float16).model
    layers = {name: layer for name, layer in model.named_modules() if hasattr(layer, "qweight")}
    expect(folder, {name: layer.dequantize_weight().T for name, layer in layers.items()}, model)


def autogptq(folder: Path, **settings: Any) -> None:
    from auto_gptq import BaseQuantizeConfig
    from auto_gptq.modeling._utils import find_layers, pack_model
    from auto_gptq.quantization import GPTQ

    # AutoGPTQ's driver needs a GPU, so this calls its solver and its packer for each layer.
    torch.cuda.synchronize = lambda *_: None
    config = BaseQuantizeConfig(bits=4, **settings)
    model = transformers.AutoModelForCausalLM.from_pretrained(small_model(folder, torch.float16))
    results = {}
    for name, layer in find_layers(model.model.layers, name="model.layers").items():
        solver = GPTQ(layer)
        solver.quantizer.configure(config.bits, perchannel=True, sym=config.sym, mse=False)
        solver.add_batch(torch.randn(1024, layer.in_features), None)
        found = solver.fasterquant(group_size=config.group_size, actorder=config.desc_act)
        results[name] = (solver.quantizer, *found)
    weights = {name: model.get_submodule(name).weight.half() for name in results}
    pack_model(model.half(), results, config.bits, config.group_size, desc_act=config.desc_act)
    folder.mkdir(exist_ok=True)
    save_file(
        {k: v.contiguous() for k, v in model.state_dict().items()}, folder / "gptq_model-4bit.safetensors"
    )
    model.config.save_pretrained(folder)
    config.save_pretrained(str(folder))
    expect(folder, weights)


def autoawq(folder: Path, group: int) -> None:
    from awq import AutoAWQForCausalLM
    from awq.modules.linear import gemm
    from awq.utils.packing_utils import dequantize_gemm

    gemm.TRITON_AVAILABLE = False  # so that AutoAWQ runs on the CPU
    source = small_model(folder, torch.float16)
    model = AutoAWQForCausalLM.from_pretrained(source, device_map="cpu")
    settings = {"zero_point": True, "q_group_size": group, "w_bit": 4, "version": "GEMM"}
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model.quantize(tokenizer, settings, calib_data=TOKENS.tolist(), max_calib_seq_len=64, apply_clip=False)
    model.save_quantized(str(folder))
    layers = {name: layer for name, layer in model.model.named_modules() if hasattr(layer, "qweight")}
    weights = {n: dequantize_gemm(m.qweight, m.qzeros, m.scales, 4, group).T for n, m in layers.items()}
    expect(folder, weights, model.model)


def llmcompressor(folder: Path, scheme: str, experts: bool = False, act_order: bool = False) -> None:
    from compressed_tensors.quantization import disable_quantization
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier

    settings: dict[str, Any] = {
        "targets": "Linear",
        "scheme": scheme,
        "ignore": ["lm_head", "re:.*mlp.gate$"],
    }
    if scheme == "W8A16":  # the preset has groups, which lowmm refuses
        rows = {"targets": ["Linear"], "weights": {"num_bits": 8, "strategy": "channel"}}
        settings = {"config_groups": {"rows": rows}, "ignore": ["lm_head"]}
    recipe = GPTQModifier(**settings, actorder="group") if act_order else QuantizationModifier(**settings)
    data = Dataset.from_dict(
        {"input_ids": TOKENS.tolist(), "attention_mask": torch.ones_like(TOKENS).tolist()}
    )
    source = small_model(folder, torch.bfloat16, experts)
    model = oneshot(model=source, recipe=recipe, dataset=data, num_calibration_samples=len(TOKENS))
    model.save_pretrained(str(folder), save_compressed=True)

    if act_order:  # only llm-compressor up to 0.10 writes act-order, and it reads back differently
        from compressed_tensors.compressors import ModelCompressor

        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
        ModelCompressor.from_pretrained(str(folder)).decompress(str(folder), model)
    with torch.no_grad():
        model(TOKENS[:1])  # the first forward pass decompresses the weights
    model.apply(disable_quantization)
    expect(folder, {name: m.weight for name, m in model.named_modules() if hasattr(m, "weight_scale")}, model)


def modelopt(folder: Path, recipe: str, experts: bool = False) -> None:
    import modelopt.torch.quantization as quantization
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP8QTensor, NVFP4QTensor

    source = small_model(folder, torch.bfloat16, experts)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    quantization.quantize(model, getattr(quantization, recipe), lambda model: model(TOKENS))
    for layer in model.modules():  # its fake FP4 quantizer needs a GPU, and the export runs the model once
        if isinstance(layer, quantization.nn.TensorQuantizer):
            layer.disable_quant()
    export_hf_checkpoint(model, export_dir=folder)

    stored = load_file(folder / "model.safetensors")
    weights = {}
    for name in (key.removesuffix(".weight_scale") for key in stored if key.endswith(".weight_scale")):
        data, scale = stored[f"{name}.weight"], stored[f"{name}.weight_scale"]
        if data.dtype == torch.uint8:
            tensor = NVFP4QTensor(torch.Size([data.shape[0], 2 * data.shape[1]]), torch.float32, data)
            second = stored[f"{name}.weight_scale_2"]
            weights[name] = tensor.dequantize(scale=scale, double_scale=second, block_sizes={-1: 16})
        else:
            kind = MXFP8QTensor if scale.dtype == torch.uint8 else FP8QTensor
            scale = scale[:, None] if scale.dim() == 1 and len(scale) > 1 else scale
            weights[name] = kind(data.shape, torch.float32, data).dequantize(scale=scale)
    expect(folder, weights)


def block_fp8(folder: Path, experts: bool = False) -> None:
    """DeepSeek and Qwen publish no exporter; transformers has a quantizer and a reader for their layout."""
    from types import SimpleNamespace

    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    source = Path(small_model(folder, torch.bfloat16, experts))
    settings = transformers.FineGrainedFP8Config()
    quantizer = Fp8Quantize(SimpleNamespace(quantization_config=settings))
    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        tensors |= quantizer.convert({name: [tensors[name]]})
    _save_by_hand(folder, source, tensors, settings.to_dict())
    _expect_from_transformers(folder, transformers.FineGrainedFP8Config(dequantize=True))


def gpt_oss(folder: Path) -> None:
    """OpenAI publishes no exporter: Model-Optimizer quantizes, and transformers and gpt-oss read."""
    from gpt_oss.torch.weights import Checkpoint
    from modelopt.torch.quantization.qtensor import MXFP4QTensor

    sizes = {"hidden_size": 160, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 512}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_local_experts": 4}
    torch.manual_seed(0)
    model = transformers.GptOssForCausalLM(transformers.GptOssConfig(**sizes, num_experts_per_tok=2))
    source = folder.with_name(folder.name + ".source")
    model.bfloat16().save_pretrained(source)
    tensors = load_file(source / "model.safetensors")
    names = [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]
    for name in names:
        weight = 8 * tensors.pop(name).mT.contiguous()
        blocks, scales = MXFP4QTensor.quantize(weight, block_size=32)
        tensors[name + "_blocks"] = blocks._quantized_data.reshape(*weight.shape[:2], -1, 16)
        tensors[name + "_scales"] = scales.reshape(*weight.shape[:2], -1)
        tensors[name + "_bias"].normal_(std=0.1)
    _save_by_hand(folder, source, tensors, {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]})
    reader = Checkpoint(str(folder), torch.device("cpu"))
    weights = {name: reader._get_mxfp4_tensor(name + "_blocks", name + "_scales") for name in names}
    settings = transformers.Mxfp4Config(dequantize=True)
    expect(
        folder,
        weights,
        transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=settings),
    )


def _save_by_hand(folder: Path, source: Path, tensors: Weights, settings: dict[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text()) | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))


def _expect_from_transformers(folder: Path, settings: Any) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=settings)
    expect(folder, {name: m.weight for name, m in model.named_modules() if name.endswith("_proj")}, model)


CASES: dict[str, dict[str, Callable[[Path], None]]] = {
    "gptqmodel": {
        "v1": partial(gptqmodel, group_size=128, sym=True, desc_act=False),
        "v1_zeros": partial(gptqmodel, group_size=32, sym=False, desc_act=False),
        "v2_zeros": partial(gptqmodel, group_size=64, sym=False, desc_act=False, format="gptq_v2"),
        "act_order": partial(gptqmodel, group_size=32, sym=True, desc_act=True),
        "rows": partial(gptqmodel, group_size=-1, sym=False, act_group_aware=False),
        "int8": partial(gptqmodel, bits=8, group_size=-1, sym=True, act_group_aware=False),
        "experts": partial(gptqmodel, experts=True, group_size=32, sym=True, desc_act=False),
        "experts_act_order": partial(gptqmodel, experts=True, group_size=32, sym=True, desc_act=True),
    },
    "autogptq": {
        "v1": partial(autogptq, group_size=128, sym=True, desc_act=False),
        "zeros_act_order": partial(autogptq, group_size=32, sym=False, desc_act=True),
    },
    "autoawq": {"g128": partial(autoawq, group=128), "g32": partial(autoawq, group=32)},
    "llmcompressor": {
        **{
            scheme: partial(llmcompressor, scheme=scheme)
            for scheme in (
                *("W4A16", "W4A16_ASYM", "W4AFP8", "W8A16", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK"),
                *("NVFP4", "NVFP4A16", "MXFP4", "MXFP4A16", "MXFP8"),
            )
        },
        "act_order": partial(llmcompressor, scheme="W4A16", act_order=True),
        **{
            f"experts_{scheme}": partial(llmcompressor, scheme=scheme, experts=True)
            for scheme in ("W4A16", "FP8", "NVFP4")
        },
    },
    "modelopt": {
        "FP8": partial(modelopt, recipe="FP8_DEFAULT_CFG"),
        "FP8_rows": partial(modelopt, recipe="FP8_PER_CHANNEL_PER_TOKEN_CFG"),
        "NVFP4": partial(modelopt, recipe="NVFP4_DEFAULT_CFG"),
        "W4A16_NVFP4": partial(modelopt, recipe="W4A16_NVFP4_CFG"),
        "MXFP8": partial(modelopt, recipe="MXFP8_DEFAULT_CFG"),
        "experts_FP8": partial(modelopt, recipe="FP8_DEFAULT_CFG", experts=True),
        "experts_NVFP4": partial(modelopt, recipe="NVFP4_DEFAULT_CFG", experts=True),
    },
    "block_fp8": {"dense": block_fp8, "experts": partial(block_fp8, experts=True)},
    "gpt_oss": {"mxfp4": gpt_oss},
}


def main() -> None:
    producer, parent, *chosen = sys.argv[1:]
    Path(parent).mkdir(parents=True, exist_ok=True)
    failed = False
    for name in chosen or CASES[producer]:
        try:
            CASES[producer][name](Path(parent, f"{producer}-{name}"))
            print(f"wrote {producer}-{name}")
        except Exception as error:  # the other cases are still of use
            sys.excepthook(type(error), error, error.__traceback__)
            print(f"FAILED {producer}-{name}: {error!r}")
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
