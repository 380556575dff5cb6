"""StoredWeight: the one copy of a layer's quantized weights."""

from collections.abc import Callable
from dataclasses import replace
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
from lowmm.nn._offloading import Source, offloading_hook, parts_in, source_of
from lowmm.nn._rounding import rounded_again

NOT_DIRECT = ("", False, ())


class StoredWeight(nn.Module):
    """Keeps weights packed for their device, and shows them in the plain layout to `state_dict`.

    Moving to another device changes no value, and a cast such as `half()` leaves them alone.

    Attributes:
        dtype: what the weights would have if they were not quantized.
    """

    packed: torch.Tensor  # empty while the bytes are elsewhere: offloaded, or joined with other layers'
    input_scale: torch.Tensor | None
    order: torch.Tensor | None
    # The packed layout, whether it is a GPU's, and the inputs' formats that prologue() leaves alone. These
    # are plain values, since a dtype or a Packing has torch.compile check all of a module's guards each step.
    _direct: tuple[str, bool, tuple[str, ...]]
    _rows: int

    def __init__(self, weight: QuantizedWeight, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self._keep(weight)

    def _pack(self, weight: QuantizedWeight) -> PackedTensor:
        activations = weight.activations or FLOAT_NAMES[self.dtype]
        return pack(weight.tensor, "fp32" if activations == "tf32" else activations)

    def _keep(self, weight: QuantizedWeight, packed: PackedTensor | None = None) -> None:
        packed = packed or self._pack(weight)
        self.activations, self.tf32 = packed.activations, weight.activations == "tf32"
        self.quantizes_input = self.activations in FORMATS and FORMATS[self.activations].scaled
        self._packing, self._packed_for = packed._packing, packed.device.type
        self._source: Source | None = None
        inputs = tuple(FLOAT_NAMES[dtype] for dtype in FLOATS if not self._casts(dtype))
        is_direct = (
            weight.order is None and not self.tf32 and (self.quantizes_input or weight.input_scale is None)
        )
        self._direct = (self._packing.layout, packed.data.is_cuda, inputs if is_direct else ())
        self._rows = packed.shape[0]
        self.register_buffer("packed", packed.data, persistent=False)
        for name, part in (("input_scale", weight.input_scale), ("order", weight.order)):
            # accelerate fails on a buffer that is None and not persistent.
            self.register_buffer(name, None if part is None else part.detach().clone(), part is None)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._packing.shape

    @property
    def device(self) -> torch.device:
        return self.packed.device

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
        if self._source is not None:
            return pack(self._source().tensor.to(data.device), self.activations)
        if data.is_cuda == (self._packed_for == "cuda") or data.is_meta:
            return PackedTensor(data, self._packing)
        # An offloader has moved the bytes. It keeps a copy of them, so they must stay in their order.
        if data.is_cuda:
            return pack(parts_in(data, self._packing), self.activations)
        return PackedTensor(data.cuda(), self._packing).to("cpu")

    def experts(self) -> PackedTensor:
        """A batch that starts with these experts, and may end with shared ones."""
        return self.operand()

    @property
    def _stored_weight(self) -> "StoredWeight":
        """The attribute by which linear() knows a layer's weights."""
        return self

    def _tensor(self) -> QuantizedTensor:
        return self.operand().unpack() if self._source is None else self._source().tensor.clone()

    def plain(self) -> QuantizedWeight:
        """A copy in the plain layout."""
        tensor, activations = self._tensor(), "tf32" if self.tf32 else self.activations
        scale, order = (
            None if part is None else part.to(tensor.device, copy=True)
            for part in (self.input_scale, self.order)
        )
        return QuantizedWeight(tensor, activations, scale, order)

    def values(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        return in_input_order(dequantize(self.operand(), dtype or self.dtype), self.order)

    def overwrite(self, weight: QuantizedWeight) -> None:
        """Takes other weights of the same shape, in place if their formats are the same too."""
        device, packing, buffers = self.device, self._packing, dict(self._buffers)
        offloaded = self._source is not None
        self._keep(weight.to(device))
        if offloaded:
            on_host = weight.to("cpu")
            self.offload(lambda: on_host, device)
        elif self._packing == packing:
            self._restore_addresses(buffers)

    def _restore_addresses(self, buffers: dict[str, torch.Tensor | None]) -> None:
        for name, old in buffers.items():  # a captured graph goes on reading the old addresses
            if old is not None and (new := self._buffers[name]) is not None:
                with torch.inference_mode(old.is_inference()):
                    self._buffers[name] = old.copy_(new.view(old.shape))

    def requantize(self, values: torch.Tensor) -> None:
        """Rounds new values, whose columns are in the input's order, to the format of the old ones."""
        old, values = self.plain().to(self.device), values.detach().to(self.device)
        if self.order is not None:
            values = values.gather(-1, self.order.long()[..., None, :].expand(values.shape))
        self.overwrite(replace(old, tensor=rounded_again(values, old.tensor)))

    def _is_elsewhere(self) -> bool:
        return self._source is not None

    def separate(self) -> None:
        """Gives these weights bytes of their own, if they are joined with other layers'."""

    def offload(self, source: Source, device: torch.device | str | int) -> None:
        """Frees the bytes. Each call then reads `source`, and brings the weights to `device` for its time."""
        self.separate()
        self._direct = NOT_DIRECT
        self._source, self.packed = source, torch.empty(0, dtype=torch.uint8, device=device)
        self.input_scale, self.order = (
            None if part is None else part.to(device) for part in (self.input_scale, self.order)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "_hf_hook":
            return
        # accelerate has placed the buffers. If it offloads, it holds their state_dict.
        if hook := offloading_hook(value):
            self.offload(source_of(hook.weights_map), hook.execution_device)
        elif self._source is None and self._packed_for != self.device.type:
            self._keep(self.plain())

    def __delattr__(self, name: str) -> None:
        if name == "_hf_hook" and offloading_hook(self._hf_hook):
            self._keep(self.plain().to(self.device))
        super().__delattr__(name)

    def onto_device(self, x: torch.Tensor) -> torch.Tensor:
        """accelerate brings inputs only to layers that have parameters, and these weights are none."""
        return x if self._source is None else x.to(self.device)

    def _casts(self, dtype: torch.dtype) -> bool:
        """Whether an input is cast to the activations' format. Scaled weights take either 16-bit type."""
        if self.quantizes_input or dtype is DTYPES[self.activations]:
            return False
        return dtype == torch.float32 or not FORMATS[self._packing.format].scaled

    def narrowed(self, x: torch.Tensor) -> torch.Tensor:
        return x.to(DTYPES[self.activations]) if self._casts(x.dtype) else x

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
        if activations is None and self._casts(x.dtype):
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

        if self._is_elsewhere() or probe.device.type == self._packed_for:
            for name, part in self._buffers.items():
                if part is not None:
                    self._buffers[name] = fn(part) if name == "packed" and keeps_bytes else on_bytes(part)
        else:
            weight = self.plain()
            scale, order = (
                None if part is None else on_bytes(part) for part in (weight.input_scale, weight.order)
            )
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
        if local_metadata.get("assign_to_params_buffers") or self.packed.is_meta:
            self.separate()
            self._keep(weight)
        else:
            self.overwrite(weight)
