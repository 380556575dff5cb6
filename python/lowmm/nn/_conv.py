"""nn.Conv3d, and nn.Conv2d as a convolution of depth 1."""

from typing import Any

import torch
from torch import nn

from lowmm import _checks
from lowmm._conv import conv3d
from lowmm._gradient import for_inference
from lowmm.nn._layer import QuantizedLayer, autocast_input
from lowmm.nn._lazy_weight import LazyWeight
from lowmm.nn._stored import StoredWeight


class QuantizedConv(QuantizedLayer):
    quantized: StoredWeight
    bias: torch.Tensor | None
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Any
    padding_mode: str
    _reversed_padding_repeated_twice: list[int]

    @classmethod
    def base_class(cls, layer: nn.Module) -> type[nn.Module] | None:
        return next((kind for kind in (nn.Conv2d, nn.Conv3d) if isinstance(layer, kind)), None)

    @classmethod
    def why_unsupported(cls, layer: nn.Module) -> str:
        return "" if layer.groups == 1 else "grouped convolution is not supported"

    @classmethod
    def oriented(cls, layer: nn.Module, weight: torch.Tensor) -> torch.Tensor:
        return weight.unsqueeze(2) if isinstance(layer, nn.Conv2d) else weight

    @property
    def weight(self) -> torch.Tensor:
        shape = self.quantized.shape
        return LazyWeight.of(self, shape[:2] + shape[3:] if isinstance(self, nn.Conv2d) else shape)

    def dequantized_weight(self) -> torch.Tensor:
        values = self.quantized.values()
        return values.squeeze(2) if isinstance(self, nn.Conv2d) else values

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self._convolve(input, self.bias)

    def _conv_forward(self, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
        if isinstance(weight, LazyWeight) and weight.layer is self:
            return self._convolve(input, bias)
        return super()._conv_forward(input, weight, bias)  # type: ignore[misc]

    def _convolve(self, input: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        stored = self.quantized
        x = autocast_input(_checks.tensor(input, "input"))
        flat = isinstance(self, nn.Conv2d)
        rank = 4 if flat else 5
        _checks.rank(x.shape, "input", (rank - 1, rank), "[N, C, H, W]" if flat else "[N, C, D, H, W]")
        stride, dilation, padding = self.stride, self.dilation, self.padding
        if self.padding_mode != "zeros":
            x = nn.functional.pad(x, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = "valid"
        if input.dim() < rank:
            x = x[None]
        if flat:
            # A stride, dilation or padding with one entry applies to both axes.
            x, stride, dilation = x.unsqueeze(2), (1, stride[0], stride[-1]), (1, dilation[0], dilation[-1])
            padding = padding if isinstance(padding, str) else (0, padding[0], padding[-1])

        # The result keeps the input's layout, which the surrounding code may rely on for view().
        channels_last = x.stride(1) == 1 and not x.is_contiguous()
        layout = torch.channels_last_3d if channels_last else torch.contiguous_format
        a = stored.as_activations(x)
        out = conv3d(
            a, stored.operand(), bias, stride, padding, dilation, out_dtype=x.dtype, memory_format=layout
        )
        out = out.squeeze(2) if flat else out
        out = out[0] if input.dim() < rank else out
        return out if isinstance(a, torch.Tensor) else for_inference(out, x)
