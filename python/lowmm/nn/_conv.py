"""nn.Conv3d, and nn.Conv2d as a convolution of depth 1."""

import contextlib
from typing import Any

import torch
from torch import nn
from torch.nn.grad import conv3d_input

from lowmm import _checks
from lowmm._conv import conv3d
from lowmm._gradient import as_output, for_inference, needs_gradient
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

    @classmethod
    def as_parameter(cls, layer: nn.Module, values: torch.Tensor) -> torch.Tensor:
        return values.squeeze(2) if isinstance(layer, nn.Conv2d) else values

    @property
    def weight(self) -> torch.Tensor:
        shape = self.quantized.shape
        return LazyWeight.of(self, shape[:2] + shape[3:] if isinstance(self, nn.Conv2d) else shape)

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
        differentiable = needs_gradient(x, bias)
        if self.padding_mode != "zeros" or (differentiable and isinstance(padding, str)):
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            x, padding = (
                nn.functional.pad(x, self._reversed_padding_repeated_twice, mode=mode),
                (0,) * (rank - 2),
            )
        if input.dim() < rank:
            x = x[None]
        require_channels(x, stored)
        if flat:
            # A stride, dilation or padding with one entry applies to both axes.
            x, stride, dilation = x.unsqueeze(2), (1, stride[0], stride[-1]), (1, dilation[0], dilation[-1])
            padding = padding if isinstance(padding, str) else (0, padding[0], padding[-1])

        # The result keeps the input's layout, which the surrounding code may rely on for view().
        channels_last = x.stride(1) == 1 and not x.is_contiguous()
        layout = torch.channels_last_3d if channels_last else torch.contiguous_format
        x, window = stored.onto_device(x), (stride, padding, dilation)
        with torch.no_grad() if differentiable else contextlib.nullcontext():
            a = stored.as_activations(x)
            out = conv3d(a, stored.operand(), bias, *window, out_dtype=x.dtype, memory_format=layout)
        if differentiable:
            out = _Gradient.apply(out, x, bias, stored, window)  # type: ignore[no-untyped-call]
        elif not isinstance(a, torch.Tensor):
            out = for_inference(out, x)
        out = out.squeeze(2) if flat else out
        return out[0] if input.dim() < rank else out


def require_channels(x: torch.Tensor, stored: StoredWeight) -> None:
    if x.shape[1] != stored.shape[1]:
        raise ValueError(f"input: has {x.shape[1]} channels, but the layer takes {stored.shape[1]}")


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, result: torch.Tensor, x: torch.Tensor, bias: Any, stored: StoredWeight, window: Any
    ) -> torch.Tensor:
        ctx.stored, ctx.window, ctx.shape = stored, window, x.shape
        return as_output(ctx, result)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        filter = ctx.stored.values(gradient.dtype).to(gradient.device)
        by_input = conv3d_input(ctx.shape, filter, gradient, *ctx.window)
        by_bias = gradient.sum((0, 2, 3, 4)) if ctx.needs_input_grad[2] else None
        return None, by_input, by_bias, None, None
