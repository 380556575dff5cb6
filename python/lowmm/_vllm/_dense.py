"""vLLM's linear layers on lowmm.linear."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from vllm.model_executor import parameter as vllm_parameters
from vllm.model_executor.layers.linear import (
    LinearMethodBase,
    register_weight_loader_v2_supported_method,
)

from lowmm._formats import FORMATS
from lowmm._join_layers import cat_weights
from lowmm._linear import linear
from lowmm._model import _store
from lowmm._packed import PackedTensor, Packing
from lowmm._vllm import _internals, _parameters
from lowmm._vllm._layouts import Layout, Part
from lowmm._vllm._report import report
from lowmm._weight import QuantizedWeight
from lowmm.nn import StoredWeight
from lowmm.nn._joined import difference_of


class _PackedMethod(LinearMethodBase):
    """Keeps one packed copy of the weights, in several pieces where no format can hold them as one."""

    def __init__(self) -> None:
        self.pieces: list[tuple[str, Packing]] = []  # with the names of their parameters
        self.why_empty = ""

    def _keep(self, layer: Any, loaded: Sequence[str], pieces: Sequence[StoredWeight]) -> None:
        # LoRA finds the layer's device by the first name. Code that reads `weight` would get bytes.
        names = ["weight_packed", *(f"weight_packed_{i}" for i in range(1, len(pieces)))]
        first = pieces[0]
        tensors = {name: piece.packed for name, piece in zip(names, pieces, strict=True)}
        _parameters.replace(
            layer, loaded, {**tensors, "lowmm_scale": first.input_scale, "lowmm_order": first.order}
        )
        self.pieces = [(name, piece._packing) for name, piece in zip(names, pieces, strict=True)]
        # As in vLLM's own FP8 kernels without block scales.
        self.fast_accum = (
            first.activations in ("fp8_row", "fp8_tensor") and not FORMATS[first._packing.format].block_k
        )
        _internals.drop_shortcuts(layer)
        setattr(layer, _internals.PROCESSED, True)
        report.loaded(calls=len(pieces))

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        if self.why_empty:  # and not on loading, since a model may have layers that it never calls
            raise RuntimeError(self.why_empty)
        if layer.lowmm_order is not None:
            x = x.index_select(-1, layer.lowmm_order)
        results, start = [], 0
        for name, packing in self.pieces:
            w, end = PackedTensor(getattr(layer, name), packing), start + packing.shape[0]
            if not torch.compiler.is_compiling():  # or the pass has the call counted
                report.ran(w.data)
            own_bias = bias if bias is None or len(self.pieces) == 1 else bias[start:end]
            results.append(linear(x, w, own_bias, input_scale=layer.lowmm_scale, fast_accum=self.fast_accum))
            start = end
        return results[0] if len(results) == 1 else torch.cat(results, -1)


@register_weight_loader_v2_supported_method
class LowmmQuantizingMethod(_PackedMethod):
    """From 16-bit weights. If the format is smaller, each layer takes it as soon as it is loaded."""

    def __init__(self, activations: str, format: str) -> None:
        super().__init__()
        self.formats = activations, format
        self.uses_meta_device = FORMATS[format].scaled
        self.needs_loader = self.uses_meta_device and not _internals.loads_random_weights()

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        shape = sum(output_partition_sizes), input_size_per_partition
        data = torch.empty(shape, dtype=params_dtype, device="meta" if self.uses_meta_device else None)
        loader = attributes["weight_loader"]
        layer.weight = vllm_parameters.ModelWeightParameter(
            data=data, input_dim=1, output_dim=0, weight_loader=loader
        )
        layer.input_size_per_partition = input_size_per_partition
        if self.uses_meta_device:
            _internals.process_when_loaded(layer)

    def process_weights_after_loading(self, layer: Any) -> None:
        if not hasattr(layer, _internals.PROCESSED):
            self.why_empty = _internals.why_empty(layer, layer.prefix) if self.needs_loader else ""
            self._keep(layer, ["weight"], [_store(layer.weight.data, *self.formats)])


@register_weight_loader_v2_supported_method
class LowmmCheckpointMethod(_PackedMethod):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        self.sizes, self.k, self.dtype = output_partition_sizes, input_size_per_partition, params_dtype
        layer.input_size_per_partition = self.k
        for part in self.layout.parts:
            parameter = (
                self._parameter(part, attributes["weight_loader"]) if part.loaded else _parameters.dropped()
            )
            layer.register_parameter(part.name, parameter)
            if isinstance(parameter, vllm_parameters.BlockQuantScaleParameter):
                layer.weight_block_size = [part.rows, part.columns]

    def _parameter(self, part: Part, loader: Callable[..., None]) -> nn.Parameter:
        """Its class tells vLLM's loaders how to shard it."""
        data = part.stand_in(sum(self.sizes), self.k, torch.get_default_device())
        options: dict[str, Any] = {"data": data, "weight_loader": loader}
        by_rows, by_columns = "n" in part.axes, "k" in part.axes and part.columns > 0
        if by_rows:
            options["output_dim"] = part.axes.index("n")
        if by_columns:
            options["input_dim"] = part.axes.index("k")

        if not part.axes:
            kind, options["data"] = vllm_parameters.PerTensorScaleParameter, data.repeat(len(self.sizes))
        elif not by_rows:
            kind = vllm_parameters.RowvLLMParameter
        elif part.rows == 1:
            kind = (
                vllm_parameters.ModelWeightParameter
                if by_columns
                else vllm_parameters.ChannelQuantScaleParameter
            )
        elif part.dtype.is_floating_point:
            kind = vllm_parameters.BlockQuantScaleParameter
        else:
            kind = (
                vllm_parameters.PackedvLLMParameter if by_columns else vllm_parameters.PackedColumnParameter
            )
            options |= {"packed_dim": options["output_dim"], "packed_factor": part.rows}
        parameter: nn.Parameter = kind(**options)
        return parameter

    def process_weights_after_loading(self, layer: Any) -> None:
        if hasattr(layer, _internals.PROCESSED):
            return
        loaded = [part for part in self.layout.parts if part.loaded]
        shares = {part.name: part.split(getattr(layer, part.name).data, self.sizes) for part in loaded}
        device = shares[loaded[0].name][0].device
        weights = [
            self.layout.read(
                layer.prefix, {name: each[i] for name, each in shares.items()}, n, self.k, device
            )
            for i, n in enumerate(self.sizes)
        ]
        pieces = [StoredWeight(weight, self.dtype) for weight in _joined(weights)]
        self._keep(layer, [part.name for part in self.layout.parts], pieces)


def _joined(weights: Sequence[QuantizedWeight]) -> Sequence[QuantizedWeight]:
    """One weight, unless nvfp4's global scales differ."""
    return weights if any(difference_of(weight, weights[0]) for weight in weights) else [cat_weights(weights)]
