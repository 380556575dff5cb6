"""compressed-tensors' quantization_config."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from lowmm._export._layer import Scheme

_EXPERT_NUMBER = re.compile(r"(?<=experts\.)\d+(?=\.)")


def quantization_config(
    schemes: Mapping[str, Scheme], ignore: Iterable[str], heads: Collection[str]
) -> dict[str, Any]:
    """From the schemes by layer name. The commonest targets the class, and the others list their layers."""
    layers: dict[str, list[str]] = {}
    for name, scheme in schemes.items():
        layers.setdefault(json.dumps(scheme), []).append(name)
    groups: list[Scheme] = []
    for text, names in sorted(layers.items(), key=lambda entry: -len(entry[1])):
        # vLLM's head is no Linear.
        targets = _targets(names) if groups else ["Linear", *(name for name in names if name in heads)]
        groups.append({"targets": targets} | json.loads(text))
    layouts = {group["format"] for group in groups}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": layouts.pop() if len(layouts) == 1 else "mixed-precision",
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
        "ignore": _targets(ignore),
    }


def transformers_reads_experts(schemes: Sequence[Scheme]) -> bool:
    """It dequantizes experts with code of its own, under one scheme, which knows few of the tensors."""
    layout, weights = schemes[0]["format"], schemes[0]["weights"]
    if len(schemes) > 1 or not weights["symmetric"]:
        return False
    if layout == "float-quantized":
        return weights["strategy"] in ("tensor", "channel")
    return layout in ("pack-quantized", "mxfp4-pack-quantized")


def _targets(names: Iterable[str]) -> list[str]:
    """One pattern stands for all the experts of a layer, and transformers finds their scheme by it."""

    def target(name: str) -> str:
        parts = _EXPERT_NUMBER.split(name)
        return name if len(parts) == 1 else "re:" + r"\d+".join(map(re.escape, parts)) + "$"

    return list(dict.fromkeys(map(target, names)))
