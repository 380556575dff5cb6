"""StoredWeight: the one copy of a layer's quantized weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from lowmm import _saved
from lowmm._convert import dequantize, quantize
from lowmm._formats import DTYPES, FLOAT_NAMES, FLOATS, FORMATS
from lowmm._norm import RmsNorm, norm_arguments
from lowmm._packed import PackedTensor, pack
from lowmm._tensor import QuantizedTensor
from lowmm._weight import QuantizedWeight, in_input_order


class StoredWeight(nn.Module):
    """Keeps weights packed for their device, and shows them in the plain layout to `state_dict`.

    Moving to another device changes no value, and a cast such as `half()` leaves them alone.

    Attributes:
        dtype: what the weights would have if they were not quantized.
    """

    packed: torch.Tensor
    input_scale: torch.Tensor | None
    order: torch.Tensor | None

    def __init__(self, weight: QuantizedWeight, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self._keep(weight)

    def _keep(self, weight: QuantizedWeight) -> None:
        tf32 = weight.activations == "tf32"
        activations = "fp32" if tf32 else weight.activations or FLOAT_NAMES[self.dtype]
        packed = pack(weight.tensor, activations)
        self.activations, self.tf32 = activations, tf32
        self.quantizes_input = activations in FORMATS and FORMATS[activations].scaled
        self._packing = packed._packing
        self.register_buffer("packed", packed.data, persistent=False)
        for name, part in (("input_scale", weight.input_scale), ("order", weight.order)):
            self.register_buffer(name, None if part is None else part.detach().clone(), persistent=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._packing.shape

    @property
    def kernel(self) -> str:
        """The name under which quantize_model() gives this pair of formats."""
        format = self._packing.format
        if self.tf32:
            return "tf32"
        one_name = self.activations == format and not FORMATS[format].weight_only
        return format if one_name else f"{self.activations}:{format}"

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.buffers())

    def operand(self) -> PackedTensor:
        data: torch.Tensor = self._buffers["packed"]  # type: ignore[assignment]
        return PackedTensor(data, self._packing)

    @property
    def _stored_weight(self) -> "StoredWeight":
        """The attribute by which linear() knows a layer's weights."""
        return self

    def plain(self) -> QuantizedWeight:
        """A copy in the plain layout."""
        activations = "tf32" if self.tf32 else self.activations
        scale, order = (None if part is None else part.clone() for part in (self.input_scale, self.order))
        return QuantizedWeight(self.operand().unpack(), activations, scale, order)

    def values(self) -> torch.Tensor:
        return in_input_order(dequantize(self.operand(), self.dtype), self.order)

    def _casts(self, x: torch.Tensor) -> bool:
        """Whether `x` is cast to an unscaled activations' format. Scaled weights take any 16-bit `x`."""
        if self.quantizes_input or x.dtype is DTYPES[self.activations]:
            return False
        return x.dtype == torch.float32 or not FORMATS[self._packing.format].scaled

    def narrowed(self, x: torch.Tensor) -> torch.Tensor:
        return x.to(DTYPES[self.activations]) if self._casts(x) else x

    def prologue(
        self,
        x: torch.Tensor | QuantizedTensor,
        norm: RmsNorm | None,
        input_scale: torch.Tensor | float | None,
        activations: str | None,
    ) -> tuple[torch.Tensor | QuantizedTensor, RmsNorm | None, torch.Tensor | float | None, str | None]:
        """These arguments of linear(), with the layer's settings for those that were left out."""
        buffers = self._buffers  # Module.__getattr__ is slow
        order = buffers["order"]
        if not isinstance(x, torch.Tensor):
            if order is not None:
                raise ValueError("x: is quantized already, but act-order weights must reorder it first")
            return x, norm, input_scale, activations
        if input_scale is None and self.quantizes_input and activations in (None, self.activations):
            input_scale = buffers["input_scale"]
        if activations is None and self._casts(x):
            if norm is None:
                x = x.to(DTYPES[self.activations])
            else:  # before its norm, x may be too large for FP16
                activations = self.activations
        if order is not None:
            x = x.index_select(-1, order)
            if norm is not None:
                gain, eps, offset = norm_arguments(norm)
                if gain.shape == order.shape and gain.device == order.device:  # or linear() refuses it
                    norm = RmsNorm(gain.index_select(0, order), eps, offset)
        return x.contiguous(), norm, input_scale, activations

    def as_activations(self, x: torch.Tensor) -> torch.Tensor | QuantizedTensor:
        """The input in the kernel's format."""
        spec = FORMATS[self.activations]
        if not spec.scaled:
            return self.narrowed(x)
        if spec.global_scale:
            return quantize(x, spec.name, global_scale=self.input_scale)
        return quantize(x, spec.name, scale=self.input_scale)

    def extra_repr(self) -> str:
        return f"{self.kernel}, {list(self.shape)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredWeight, (self.plain(), self.dtype)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "StoredWeight":
        probe = fn(self.packed.new_empty(0, dtype=self.dtype))
        keeps_bytes = (
            fn(self.packed.new_empty(0)).dtype == torch.uint8
        )  # true of every cast but Module.type()

        def on_bytes(part: torch.Tensor) -> torch.Tensor:
            data = part.reshape(-1).view(torch.uint8)
            return (fn(data) if keeps_bytes else data.to(probe.device)).view(part.dtype).view(part.shape)

        scale, order = (None if part is None else on_bytes(part) for part in (self.input_scale, self.order))
        if probe.device.type == self.packed.device.type:
            self.packed, self.input_scale, self.order = on_bytes(self.packed), scale, order
        else:
            weight = self.plain()
            self._keep(QuantizedWeight(weight.tensor._map(on_bytes), weight.activations, scale, order))
        self.dtype = probe.dtype if probe.dtype in FLOATS else self.dtype
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: part for name, part in _saved.serialize(self.plain()).items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        unexpected_keys += [key for key in state_dict if key.removeprefix(prefix) not in _saved.NAMES]
        if prefix + _saved.HEADER not in state_dict:
            missing_keys.append(prefix + _saved.HEADER)
            return
        try:
            weight = _saved.deserialize(state_dict, prefix)
            if weight.tensor.shape != self.shape:
                raise ValueError(
                    f"{prefix}data: is {list(weight.tensor.shape)}, but the layer's {list(self.shape)}"
                )
        except ValueError as error:
            error_msgs.append(str(error))
            return
        assign = local_metadata.get("assign_to_params_buffers") or self.packed.is_meta
        packing, buffers = self._packing, dict(self._buffers)
        self._keep(weight if assign else weight.to(self.packed.device))
        if assign or self._packing != packing:
            return
        for name, old in buffers.items():  # a captured graph goes on reading the old addresses
            if old is not None and (new := self._buffers[name]) is not None:
                with torch.inference_mode(old.is_inference()):
                    self._buffers[name] = old.copy_(new.view(old.shape))
