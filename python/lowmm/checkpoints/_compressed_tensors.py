"""compressed-tensors, which llm-compressor writes."""

import re
from dataclasses import replace
from typing import Any

import torch

from lowmm._formats import FLOATS
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._integers import fields, group_count, integer_weights
from lowmm.checkpoints._layer import Layer, Reader, setting
from lowmm.checkpoints._targets import Settings, Targets

_FORMATS = [
    *("pack-quantized", "int-quantized", "float-quantized", "naive-quantized"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"),
]

# By type, bits, strategy and block. Integer weights in groups are read apart, as they may have zero points.
_SCHEMES = {
    ("float", 8, "tensor", None): "fp8_tensor",
    ("float", 8, "channel", None): "fp8_row",
    ("float", 8, "token", None): "fp8_row",
    ("float", 8, "group", 128): "fp8_group",
    ("float", 8, "block", (128, 128)): "fp8_block",
    ("float", 8, "group", 32): "mxfp8",
    ("float", 4, "group", 32): "mxfp4",
    ("float", 4, "tensor_group", 16): "nvfp4",
    ("int", 8, "tensor", None): "int8_tensor",
    ("int", 8, "channel", None): "int8_row",
    ("int", 8, "token", None): "int8_row",
}


def _scheme(settings: Settings) -> tuple[str, int, str, Any]:
    strategy = setting(settings, "strategy", str, "group" if settings.get("group_size") else "tensor")
    block: Any = None
    if strategy == "block":
        block = tuple(int(dim) for dim in re.findall(r"\d+", str(settings.get("block_structure"))))
    elif strategy in ("group", "tensor_group"):
        block = setting(settings, "group_size", int)
    return (
        setting(settings, "type", ["int", "float"], "int"),
        setting(settings, "num_bits", [4, 8], 8),
        strategy,
        block,
    )


class CompressedTensors(Reader):
    MARKS = (".weight_packed", ".weight_scale", ".weight_shape", ".weight_global_scale")

    def __init__(self, config: Settings) -> None:
        super().__init__(config)
        setting(config, "quantization_status", ["compressed", "frozen"], "compressed")
        setting(setting(config, "sparsity_config", dict, {}), "format", ["dense"], "dense")
        if config.get("transform_config"):
            raise CheckpointError("transform_config: asks for rotations, which lowmm does not apply")
        named = setting(config, "config_groups", dict)
        groups = [setting(named, name, dict) for name in named]
        for group in groups:
            if group.get("weights"):
                setting(group, "format", _FORMATS, config.get("format"))
        self.targets = Targets(groups, setting(config, "ignore", list, []))

    def read(self, layer: Layer) -> QuantizedWeight:
        group = self.targets.group_of(layer)
        weight = _read_weight(layer, setting(group, "weights", dict))
        activations, scale = _read_activations(layer, setting(group, "input_activations", dict, {}))
        return replace(weight, activations=activations, input_scale=scale)


def _read_weight(layer: Layer, settings: Settings) -> QuantizedWeight:
    scheme = kind, bits, strategy, block = _scheme(settings)
    if kind == "int" and strategy in ("group", "channel"):
        return _read_integers(layer, bits, block or -1, settings)
    if scheme not in _SCHEMES:
        described = f"{kind}{bits} by {strategy}" + (f" of {block}" if block else "")
        raise CheckpointError(f"{layer.name}: has weights of {described}, for which lowmm has no format")
    format = _SCHEMES[scheme]
    if layer.has("weight_zero_point"):
        name = layer.prefix + "weight_zero_point"
        if layer.tensors[name].float().any():
            raise layer.error("weight_zero_point", f"is not zero, but {format} has no zero points")
        layer.taken.add(name)
    # compressed-tensors' global scales are divisors.
    global_scale = _inverse(layer, "weight_global_scale") if format == "nvfp4" else None
    return QuantizedWeight(
        layer.plain(format, "weight_packed" if bits == 4 else "weight", "weight_scale", global_scale)
    )


def _inverse(layer: Layer, part: str) -> torch.Tensor:
    inverse = layer.one_scale(part).reciprocal()
    if not inverse.isfinite():
        raise layer.error(part, "is 0, but it is a divisor")
    return inverse


def _read_integers(layer: Layer, bits: int, group: int, settings: Settings) -> QuantizedWeight:
    half, per_word = 2 ** (bits - 1), 32 // bits

    def unsigned(part: str, *shapes: tuple[int | None, ...]) -> torch.Tensor:
        values = layer.take(part, (torch.int8,), *shapes)
        if values.min() < -half or values.max() > half - 1:
            raise layer.error(part, f"holds values that do not fit in {bits} bits")
        return values.view(torch.uint8).add(half)  # uint8 addition wraps around

    if layer.has("weight"):
        codes = unsigned("weight", (None, None))
        n, k = codes.shape
    else:
        n, k = layer.take("weight_shape", (torch.int64, torch.int32), (2,)).tolist()
        codes = fields(layer.take("weight_packed", (torch.int32,), (n, -(-k // per_word))), bits)[:, :k]
    scale_groups = group_count(k, group)
    scales = layer.scales("weight_scale", FLOATS, (n, scale_groups))

    zeros = None
    symmetric = setting(settings, "symmetric", bool, True)
    if (
        layer.has("weight_zero_point")
        and layer.tensors[layer.prefix + "weight_zero_point"].dtype == torch.int8
    ):
        zeros = unsigned("weight_zero_point", (n, scale_groups))
    elif layer.has("weight_zero_point") or not symmetric:
        words = layer.take("weight_zero_point", (torch.int32,), (-(-n // per_word), scale_groups))
        zeros = fields(words.T, bits)[:, :n].T
    if symmetric and zeros is not None and (zeros != half).any():
        raise layer.error("weight_zero_point", "is not zero, but the config says symmetric")
    if (
        settings.get("actorder") in ("group", "dynamic", True)
        and scale_groups > 1
        and not layer.has("weight_g_idx")
    ):
        raise layer.error("weight_g_idx", "is missing, but actorder needs it")
    return integer_weights(layer, codes, bits, group, scales, None if symmetric else zeros, "weight_g_idx")


def _read_activations(layer: Layer, settings: Settings) -> tuple[str | None, torch.Tensor | None]:
    """The activations' format and calibrated scale. Schemes that lowmm lacks stay unquantized."""
    layer.taken |= {layer.prefix + part for part in ("input_scale", "input_zero_point", "input_global_scale")}
    usable = settings and settings.get("symmetric", True) and settings.get("num_bits", 8) in (4, 8)
    format = _SCHEMES.get(_scheme(settings)) if usable else None
    if format == "nvfp4":
        return format, _inverse(layer, "input_global_scale")
    if format is None or settings.get("dynamic"):
        return format, None
    return (format, layer.one_scale("input_scale")) if format.endswith("_tensor") else (None, None)
