"""Which pairs of formats are worth taking from vLLM, and on which devices."""

import torch

from lowmm._formats import FORMATS
from lowmm._native import why_unavailable

_HOPPER = (9, 0)
_INT8 = {"int8_row", "int8_tensor"}


def why_unfit(device: torch.device) -> str:
    """Why vLLM should keep every layer, or "". A CPU takes all, although it is only for trying things out."""
    if device.type == "cpu":
        return ""
    if reason := why_unavailable(device):
        return reason
    if (capability := torch.cuda.get_device_capability(device)) != _HOPPER:
        return f"lowmm has no tuned kernels for sm_{capability[0]}{capability[1]}"
    return ""


def is_tuned(activations: str, weights: str) -> bool:
    """Whether Hopper has a path for the pair at any number of tokens, by the table in docs/install.md."""
    a, w = FORMATS[activations], FORMATS[weights]
    if a.name in ("bf16", "fp16"):
        return a is w or w.four_bit or w.name.startswith("fp8_") or w.name in _INT8
    if a.name.startswith(("fp8_", "e5m2_")) and w.name.startswith(("fp8_", "e5m2_")):
        return True
    if a.name.startswith("fp8_"):
        in_four_bits = w.name == "mxfp4" or (w.element == "int4" and w.block_k in (0, 128))
        return in_four_bits or (w.name == "mxfp8" and not a.block_k)
    return {a.name, w.name} <= _INT8 or (a is w and a.name in ("mxfp8", "mxfp4", "nvfp4"))
