"""A model's perplexity on the CPU under each kernel, beside torch's on the same dequantized operands."""

import argparse
import copy
import gzip
import math
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

import lowmm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 512
PAIRS = [
    "fp8_tensor",
    "fp8_row",
    "fp8_group:fp8_block",
    "int8_row",
    "fp8_row:int4_g128",
    "mxfp8",
    "mxfp4",
    "nvfp4",
]


class ByTorch(nn.Module):
    """Multiplies the values that a quantized layer multiplies, in FP32."""

    def __init__(self, layer: lowmm.nn.QuantizedLinear) -> None:
        super().__init__()
        self.values = layer.quantized.plain().dequantize()
        self.activations = layer.quantized.activations
        self.bias = None if layer.bias is None else layer.bias.float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = lowmm.dequantize(lowmm.quantize(x.flatten(0, -2), self.activations))
        return nn.functional.linear(rows, self.values, self.bias).to(x.dtype).view(*x.shape[:-1], -1)


@torch.no_grad()
def perplexity(model: Any, tokens: torch.Tensor) -> float:
    losses = [float(model(window[None], labels=window[None]).loss) for window in tokens.view(-1, WINDOW)]
    return math.exp(sum(losses) / len(losses))


def compare(original: Any, kernel: str, tokens: torch.Tensor) -> tuple[float, float]:
    """Ours and torch's."""
    model = copy.deepcopy(original)
    lowmm.quantize_model(model, kernel)
    ours = perplexity(model, tokens)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, lowmm.nn.QuantizedLinear):
            model.set_submodule(name, ByTorch(layer))
    return ours, perplexity(model, tokens)


def load(name: str, path: Path, most_tokens: int) -> tuple[Any, torch.Tensor]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    text = " ".join(content.decode().split()[:most_tokens])
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text).input_ids
    count = min(len(tokens), most_tokens) // WINDOW * WINDOW
    if count == 0:
        raise ValueError(f"{path} gives fewer than {WINDOW} tokens")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    return model, torch.tensor(tokens[:count])


def main() -> None:
    paired = {format for kernel in PAIRS for format in kernel.split(":")}
    weight_only = [f"bf16:{name}" for name in lowmm.formats() if "4" in name or name not in paired]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--kernels", nargs="+", default=[*PAIRS, *weight_only])
    arguments = parser.parse_args()

    model, tokens = load(arguments.model, arguments.text, arguments.tokens)
    stock = perplexity(model, tokens)
    print(f"{arguments.model}, {len(tokens)} tokens; torch's BF16: {stock:.3f}", flush=True)
    for kernel in arguments.kernels:
        ours, theirs = compare(model, kernel, tokens)
        print(
            f"{kernel}: {ours:.3f}, {ours / stock - 1:+.1%} on BF16, {ours / theirs - 1:+.2%} on torch's",
            flush=True,
        )


if __name__ == "__main__":
    main()
