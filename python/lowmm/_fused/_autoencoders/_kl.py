"""The blocks of AutoencoderKL, and those of HunyuanVideo's autoencoder, which are their causal 3-D forms."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from lowmm._fused._autoencoders._block import AutoencoderBlock, has_only_known_code
from lowmm._fused._autoencoders._layers import Convolution
from lowmm._fused._autoencoders._steps import can_upsample, convolve, describe_step, step, upsample

Known = Mapping[str, tuple[str, str]]

_ENDS = "conv_in mid_block conv_norm_out conv_act conv_out"
_RESIDUAL = "nonlinearity norm1 conv1 norm2 dropout conv2 conv_shortcut"


@dataclass(frozen=True)
class _PlainBlock(AutoencoderBlock):
    """Its optional arguments, such as a time embedding or an output size, must be None."""

    def applies(self, module: Any, /, *args: Any, **kwargs: Any) -> bool:
        return all(value is None for value in (*args, *kwargs.values())) and self.is_usual(module)

    def is_usual(self, module: Any) -> bool:
        return True

    def forward(self, module: Any, x: torch.Tensor, /, *args: Any, **kwargs: Any) -> torch.Tensor:
        return self.compute(module, x)

    def compute(self, module: Any, x: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class Coder(_PlainBlock):
    KNOWN: ClassVar[Known] = {
        "Encoder": ("sample", f"{_ENDS} down_blocks"),
        "Decoder": ("sample latent_embeds", f"{_ENDS} up_blocks"),
        "HunyuanVideoEncoder3D": ("hidden_states", f"{_ENDS} down_blocks"),
        "HunyuanVideoDecoder3D": ("hidden_states", f"{_ENDS} up_blocks"),
    }
    TAKES_ANY_LAYOUT: ClassVar[bool] = True

    def describe(self, module: Any) -> str:
        if (
            "dtype" in inspect.unwrap(type(module).forward).__code__.co_names
        ):  # a release that casts between blocks
            return ""
        last = describe_step(module.conv_out, module.conv_norm_out, module.conv_act)
        return " + ".join(["channels-last", *last]) if has_only_known_code(module) else ""

    def compute(self, module: Any, x: torch.Tensor) -> torch.Tensor:
        x = step(module.conv_in, x)
        for block in (
            *getattr(module, "down_blocks", ()),
            module.mid_block,
            *getattr(module, "up_blocks", ()),
        ):
            x = block(x)
        return step(module.conv_out, x, module.conv_norm_out, (module.conv_act,))


@dataclass(frozen=True)
class Residual(_PlainBlock):
    KNOWN: ClassVar[Known] = {
        "ResnetBlock2D": ("input_tensor temb args kwargs", _RESIDUAL),
        "HunyuanVideoResnetBlockCausal3D": ("hidden_states", _RESIDUAL),
    }

    def describe(self, module: Any) -> str:
        steps = describe_step(module.conv1, module.norm1, module.nonlinearity)
        return " + ".join([*steps, *(["residual"] if Convolution.of(module.conv2) else [])])

    def is_usual(self, module: Any) -> bool:
        settings = vars(module)
        return (
            settings.get("upsample") is None
            and settings.get("downsample") is None
            and settings.get("output_scale_factor", 1) == 1
            and settings.get("time_embedding_norm") != "scale_shift"
        )

    def compute(self, module: Any, x: torch.Tensor) -> torch.Tensor:
        silu = module.nonlinearity
        inner = step(module.conv1, x, module.norm1, (silu,))
        residual = x if module.conv_shortcut is None else step(module.conv_shortcut, x)
        return step(module.conv2, inner, module.norm2, (silu, module.dropout), residual=residual)


@dataclass(frozen=True)
class Upsample(_PlainBlock):
    KNOWN: ClassVar[Known] = {"Upsample2D": ("hidden_states output_size args kwargs", "conv")}

    def describe(self, module: Any) -> str:
        return "upsampling"

    def is_usual(self, module: Any) -> bool:
        usual = module.use_conv and module.interpolate and not module.use_conv_transpose
        return bool(usual and can_upsample(Convolution.of(module.conv), (1, 2, 2)))

    def compute(self, module: Any, x: torch.Tensor) -> torch.Tensor:
        return upsample(Convolution.of(module.conv), x.unsqueeze(2), (1, 2, 2)).squeeze(2)


@dataclass(frozen=True)
class Downsample(_PlainBlock):
    KNOWN: ClassVar[Known] = {"Downsample2D": ("hidden_states args kwargs", "conv")}

    def describe(self, module: Any) -> str:
        return "padding"

    def is_usual(self, module: Any) -> bool:
        return module.padding == 0 and Convolution.of(module.conv) is not None

    def compute(self, module: Any, x: torch.Tensor) -> torch.Tensor:
        conv: Any = Convolution.of(module.conv)
        return convolve(conv._replace(zeros=((0, 0), (0, 1), (0, 1))), x)


@dataclass(frozen=True)
class CausalUpsample(_PlainBlock):
    KNOWN: ClassVar[Known] = {"HunyuanVideoUpsampleCausal3D": ("hidden_states", "conv")}

    def describe(self, module: Any) -> str:
        return "upsampling"

    def is_usual(self, module: Any) -> bool:
        return can_upsample(Convolution.of(module.conv), module.upsample_factor)

    def compute(self, module: Any, x: torch.Tensor) -> torch.Tensor:
        return upsample(Convolution.of(module.conv), x, [int(factor) for factor in module.upsample_factor])


@dataclass(frozen=True)
class CausalDownsample(_PlainBlock):
    KNOWN: ClassVar[Known] = {"HunyuanVideoDownsampleCausal3D": ("hidden_states", "conv")}

    def describe(self, module: Any) -> str:
        return "padding"

    def is_usual(self, module: Any) -> bool:
        return Convolution.of(module.conv) is not None

    def compute(self, module: Any, x: torch.Tensor) -> torch.Tensor:
        return step(module.conv, x)
