"""Readers whose elements need no repacking: block FP8, gpt-oss, Model-Optimizer and lowmm's own."""

from collections.abc import Mapping
from typing import Any

import torch

from lowmm import _saved
from lowmm._tensor import QuantizedTensor
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._layer import Layer, Reader, setting


def _scale_name(layer: Layer, usual: str) -> str:
    """Each is a multiplier, despite the first one's name."""
    return next((name for name in ("weight_scale_inv", "weight_scale", "scale") if layer.has(name)), usual)


class Fp8(Reader):
    """DeepSeek's and Qwen's 128x128 blocks, or one scale for each weight."""

    MARKS = (".weight_scale_inv", ".weight_scale")

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        setting(config, "fmt", ["e4m3", "e4m3fn", "float8_e4m3fn", "torch.float8_e4m3fn"], "e4m3")
        self.blocks = setting(config, "weight_block_size", [[128, 128], None]) is not None
        schemes = ["dynamic"] if self.blocks else ["dynamic", "static"]
        self.static = setting(config, "activation_scheme", schemes, "dynamic") == "static"

    def read(self, layer: Layer) -> QuantizedWeight:
        scale = _scale_name(layer, "weight_scale_inv" if self.blocks else "weight_scale")
        if self.blocks:
            return QuantizedWeight(layer.plain("fp8_block", "weight", scale), "fp8_group")
        tensor = layer.plain("fp8_tensor", "weight", scale)
        if not self.static:
            return QuantizedWeight(tensor, "fp8_row")
        input_scale = layer.one_scale("activation_scale" if layer.has("activation_scale") else "input_scale")
        return QuantizedWeight(tensor, "fp8_tensor", input_scale)


class Mxfp8(Reader):
    """As block FP8, with blocks of 1x32 whose scales are exponents."""

    MARKS = Fp8.MARKS

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        setting(config, "weight_block_size", [[1, 32]], [1, 32])
        setting(config, "activation_scheme", ["dynamic"], "dynamic")

    def read(self, layer: Layer) -> QuantizedWeight:
        return QuantizedWeight(
            layer.plain("mxfp8", "weight", _scale_name(layer, "weight_scale_inv")), "mxfp8"
        )


class FbgemmFp8(Reader):
    MARKS = (".weight_scale",)

    def read(self, layer: Layer) -> QuantizedWeight:
        layer.taken.add(layer.prefix + "input_scale_ub")
        return QuantizedWeight(layer.plain("fp8_row", "weight", "weight_scale"), "fp8_row")


class GptOss(Reader):
    """All experts of a projection are one tensor, under Hugging Face's names or under OpenAI's."""

    MARKS = ("_blocks", "_scales", ".blocks", ".scales")

    def read(self, layer: Layer) -> QuantizedWeight:
        if not layer.has("blocks") and not layer.has("scales"):
            layer.prefix = layer.name + "_"
        blocks = layer.take("blocks", (torch.uint8,), (None, None, None, 16))
        experts, n, count, _ = blocks.shape
        scales = layer.scales("scales", (torch.uint8,), (experts, n, count))
        return QuantizedWeight(QuantizedTensor("mxfp4", (experts, n, 32 * count), blocks.flatten(2), scales))


class ModelOptimizer(Reader):
    MARKS = (".weight_scale", ".weight_scale_2")

    # The weights' format, the activations', and whether those have a calibrated scale.
    _ALGORITHMS: Mapping[str, tuple[str, str | None, bool]] = {
        "FP8": ("fp8_tensor", "fp8_tensor", True),
        "FP8_PER_CHANNEL_PER_TOKEN": ("fp8_row", "fp8_row", False),
        "FP8_PB_WO": ("fp8_block", None, False),
        "NVFP4": ("nvfp4", "nvfp4", True),
        "W4A16_NVFP4": ("nvfp4", None, False),
        "MXFP8": ("mxfp8", "mxfp8", False),
    }

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.mixed = (
            setting(config, "quant_algo", [*self._ALGORITHMS, "MIXED_PRECISION"]) == "MIXED_PRECISION"
        )

    def _settings(self, name: str) -> Mapping[str, Any]:
        if not self.mixed:
            return self.config
        layers = setting(self.config, "quantized_layers", dict)
        within = name
        while within and within not in layers:  # experts may be listed as one
            within = within.rpartition(".")[0]
        if not within:
            raise CheckpointError(f"{name}: is quantized, but quantized_layers does not list it")
        settings: Mapping[str, Any] = setting(layers, within, dict)
        return settings

    def read(self, layer: Layer) -> QuantizedWeight:
        settings = self._settings(layer.name)
        format, activations, calibrated = self._ALGORITHMS[
            setting(settings, "quant_algo", list(self._ALGORITHMS))
        ]
        global_scale = None
        if format == "nvfp4":
            setting(settings, "group_size", [16], 16)
            global_scale = layer.one_scale("weight_scale_2")
        tensor = layer.plain(format, "weight", "weight_scale", global_scale)
        layer.taken.add(layer.prefix + "input_scale")
        return QuantizedWeight(tensor, activations, layer.one_scale("input_scale") if calibrated else None)


class Lowmm(Reader):
    """What save_pretrained() writes for a model that lowmm has quantized."""

    MARKS = ("." + _saved.HEADER,)

    def read(self, layer: Layer) -> QuantizedWeight:
        layer.taken |= {layer.prefix + name for name in _saved.NAMES}
        try:
            return _saved.deserialize(layer.tensors, layer.prefix).to(layer.device)
        except ValueError as error:
            raise CheckpointError(str(error)) from None
