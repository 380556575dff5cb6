"""Trains a small transformer on the bytes of a text, in BF16 and in each FP8 recipe, and compares the losses.

python train_fp8.py book.txt
"""

import argparse
import math
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import lowmm

RECIPES = ["bf16", "fp8_tensor", "fp8_row", "fp8_group:fp8_block"]
HEAD_WIDTH = 64


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv, self.o = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.gate_up = nn.Linear(width, 6 * width, bias=False)
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, h: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.attention_norm(h)).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(rope(q, turns), rope(k, turns), v, is_causal=True)
        h = h + self.o(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.mlp_norm(h)).chunk(2, -1)
        update: torch.Tensor = self.down(functional.silu(gate) * up)
        return h + update


def rope(x: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


class Transformer(nn.Module):
    turns: torch.Tensor

    def __init__(self, width: int, layers: int, context: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.norm, self.head = nn.RMSNorm(width), nn.Linear(width, 256)
        angles = torch.arange(context)[:, None] * 1e4 ** (-torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each byte from those before it."""
        h = self.embedding(windows[:, :-1])
        for block in self.blocks:
            h = block(h, self.turns)
        return functional.cross_entropy(self.head(self.norm(h)).flatten(0, 1), windows[:, 1:].flatten())


def train(recipe: str, text: torch.Tensor, settings: argparse.Namespace) -> tuple[float, float]:
    """The mean loss of the last tenth of the steps, and the loss on the text's last tenth, held out."""
    torch.manual_seed(settings.seed)
    model = Transformer(settings.width, settings.layers, settings.context).to(text.device)
    if recipe != "bf16":
        lowmm.training.convert(model, recipe, fast_accum=settings.fast_accum)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, (0.9, 0.95), weight_decay=0.1, fused=True)
    steps, window = settings.steps, settings.context + 1
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1) / steps, (1 + math.cos(math.pi * step / steps)) / 2)
    )
    seen, held_out = text.tensor_split([len(text) * 9 // 10])
    windows = seen.unfold(0, window, 1)
    loss_of = torch.autocast(text.device.type, torch.bfloat16)(model)
    losses = []
    for starts in torch.randint(len(windows), (steps, settings.batch)).to(text.device):
        loss = loss_of(windows[starts])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.detach())
    with torch.no_grad():
        unseen = held_out.unfold(0, window, window)
        total = sum(loss_of(batch) * len(batch) for batch in unseen.split(settings.batch))
    return float(torch.stack(losses[steps * 9 // 10 :]).mean()), float(total / len(unseen))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--fast-accum", action="store_true")
    for name, default in {
        "steps": 300,
        "batch": 16,
        "context": 256,
        "width": 256,
        "layers": 4,
        "seed": 0,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    settings = parser.parse_args()
    if settings.width % HEAD_WIDTH:
        parser.error(f"--width must be a multiple of {HEAD_WIDTH}")
    least = 10 * (settings.context + 1)
    if not settings.text.is_file() or settings.text.stat().st_size < least:
        parser.error(f"{settings.text} must be a file of at least {least} bytes")

    device = "cuda" if torch.cuda.is_available() and not lowmm.why_unavailable("cuda") else "cpu"
    text = torch.tensor(list(settings.text.read_bytes()), device=device)
    results: dict[str, tuple[float, float]] = {}
    for recipe in settings.recipes:
        results[recipe] = final, held_out = train(recipe, text, settings)
        line = f"{recipe:20} final loss {final:.4f}, held out {held_out:.4f}"
        if recipe != "bf16" and (plain := results.get("bf16")):
            line += f"; against bf16 {final / plain[0] - 1:+.2%}, {held_out / plain[1] - 1:+.2%}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
