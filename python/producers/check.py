"""Compares lowmm's readers with what write.py's producers read back from their own checkpoints.

    python check.py FOLDER

A producer dequantizes into the model's 16-bit type, so weights may differ by that rounding and no more.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

import lowmm

MOST_LOGIT_ERROR = 0.03  # two 16-bit runs of the same model differ by about a third of this


def check(folder: Path) -> bool:
    expected = load_file(folder.with_name(folder.name + ".expected"))
    tokens, logits = expected.pop("tokens", None), expected.pop("logits", None)
    checkpoint = lowmm.Checkpoint(folder)
    exact = elements = 0
    worst = 0.0
    for name, theirs in expected.items():
        ours = checkpoint[name].dequantize()
        exact += int((ours.to(theirs.dtype) == theirs).sum())
        elements += ours.numel()
        step = torch.finfo(theirs.dtype).eps * ours.abs().clamp(min=torch.finfo(theirs.dtype).tiny)
        worst = max(worst, float(((ours - theirs.float()).abs() / step).max()))
    line = f"{folder.name}: {len(expected)} of {len(checkpoint)} layers, {exact / elements:.2%} equal, "
    line += f"at most {worst:.1f} eps apart"
    passed = worst <= 2

    model = lowmm.from_pretrained(folder, weight_only=True)
    if tokens is not None and logits is not None:
        with torch.no_grad():
            # The median over tokens, because a near tie can send one of them to another expert.
            error = float(((model(tokens).logits - logits).norm(dim=-1) / logits.norm(dim=-1)).median())
        line += f"; logits differ by {error:.4f}"
        passed &= error < MOST_LOGIT_ERROR
    model = lowmm.from_pretrained(folder)
    with torch.no_grad():
        passed &= bool(model(torch.arange(8)[None]).logits.isfinite().all())
    kernels = {layer.kernel for layer in model.modules() if isinstance(layer, lowmm.nn.StoredWeight)}
    print(f"{'ok  ' if passed else 'FAIL'} {line}; {', '.join(sorted(kernels))}")
    return passed


def main() -> None:
    passed = True
    for path in sorted(Path(sys.argv[1]).glob("*.expected")):
        try:
            passed &= check(path.with_suffix(""))
        except lowmm.CheckpointError as error:
            print(f"FAIL {path.stem}: {error}")
            passed = False
    sys.exit(not passed)


if __name__ == "__main__":
    main()
