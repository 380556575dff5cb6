"""vLLM's routed experts on lowmm.moe."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase

from lowmm._formats import FORMATS
from lowmm._model import _store
from lowmm._moe import moe
from lowmm._packed import PackedTensor
from lowmm._routing import Routing
from lowmm._tensor import QuantizedTensor
from lowmm._vllm import _internals, _parameters
from lowmm._vllm._layouts import MXFP4, Layout, Part, by_token
from lowmm._vllm._report import report
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._experts import join_experts
from lowmm.nn import StoredWeight

# vLLM's names for gate and up, and for down.
_PROJECTIONS = ("w13", "w2")


# By vLLM's names.
_ACTIVATIONS = {
    **{name: f"{name}_mul" for name in ("silu", "gelu", "gelu_tanh")},
    **{f"{name}_no_mul": name for name in ("silu", "gelu", "gelu_tanh", "relu2")},
    "swigluoai": "swiglu_oai",
}

# What the compiled graph adds to the result of the expert layer that is running. vLLM's code between the
# two has no argument for it.
residual: ContextVar[torch.Tensor | None] = ContextVar("residual", default=None)


def why_unsupported(layer: Any) -> str:
    config = layer.moe_config
    parallel = config.moe_parallel_config
    if config.is_lora_enabled:
        return "LoRA on experts needs vLLM's kernels"
    if parallel.dp_size > 1 or parallel.pcp_size > 1 or parallel.use_all2all_kernels or parallel.enable_eplb:
        return "tokens or experts move between ranks"
    if layer.apply_router_weight_on_input:
        return "its routing weights scale the experts' input"
    return "" if _activation(layer) else f"lowmm does not have its form of {layer.activation.value}"


def _activation(layer: Any) -> dict[str, Any]:
    """As keywords of moe(), or none if it has no such activation."""
    act = _ACTIVATIONS.get(layer.activation.value)
    if act is None or layer.swiglu_alpha is not None or layer.swiglu_beta is not None:
        return {}
    if layer.swiglu_limit is None:
        return {"act": act, "interleaved": act == "swiglu_oai"}
    return {"act": "silu_mul_clamped", "limit": layer.swiglu_limit} if act == "silu_mul" else {}


class _ExpertsMethod(FusedMoEMethodBase):
    def __init__(self, layer: Any, parts: list[Part]) -> None:
        super().__init__(layer.moe_config)
        self.parts = parts
        self.activation = _activation(layer)
        self.compilation_config = get_current_vllm_config().compilation_config
        self.routing: Routing | None = None
        self.why_empty = ""

    def _read(self, layer: Any) -> list[StoredWeight]:
        raise NotImplementedError

    def create_weights(
        self,
        layer: Any,
        num_experts: int,
        hidden_size: int,
        intermediate_size_per_partition: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        inner, self.dtype = intermediate_size_per_partition, params_dtype
        # For each projection, the rows of the layers that it joins, and K.
        self.shapes = {
            "w13": ([inner] * (2 if self.moe.is_act_and_mul else 1), hidden_size),
            "w2": ([hidden_size], inner),
        }
        device = torch.device("meta") if self.uses_meta_device else torch.get_default_device()
        bias = [Part("bias", params_dtype, "n", fill=0)] if self.moe.has_bias else []
        for projection, (sizes, k) in self.shapes.items():
            for part in [*self.parts, *bias]:
                parameter = _parameters.dropped()
                if part.loaded:
                    # Gate and up each have their own single values.
                    shape = part.shape(sum(sizes), k) or ((len(sizes),) if projection == "w13" else ())
                    data = torch.full((num_experts, *shape), part.fill, dtype=part.dtype, device=device)
                    parameter = nn.Parameter(data, requires_grad=False)
                    vars(parameter).update(_sharding(part), weight_loader=attributes["weight_loader"])
                layer.register_parameter(f"{projection}_{part.name}", parameter)
        if self.uses_meta_device:
            _internals.process_when_loaded(layer)

    def process_weights_after_loading(self, layer: Any) -> None:
        if hasattr(layer, _internals.PROCESSED):
            return
        gate_up, down = self._read(layer)
        self.packings, self.activations = (gate_up._packing, down._packing), gate_up.activations
        loaded = [f"{projection}_{part.name}" for projection in _PROJECTIONS for part in self.parts]
        _parameters.replace(
            layer, loaded, {"w13_weight_packed": gate_up.packed, "w2_weight_packed": down.packed}
        )
        setattr(layer, _internals.PROCESSED, True)
        self.router = _internals.router_of(self.compilation_config, layer)
        self.routing = _internals.routing_of(self.router, layer.global_num_experts)
        report.loaded(routes=self.routing is not None)

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    @property
    def is_monolithic(self) -> bool:
        """Whether vLLM hands over the router's logits, and not the experts that its own kernel has chosen."""
        return self.routing is not None and not _internals.is_recorded(self.router)

    def apply_monolithic(
        self, layer: Any, x: torch.Tensor, router_logits: torch.Tensor, input_ids: object = None
    ) -> torch.Tensor:
        assert self.routing is not None
        return self._run(layer, x, router_logits, self.routing)

    def apply(
        self,
        layer: Any,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        shared_experts: object = None,  # which vLLM runs itself
        shared_experts_input: object = None,
    ) -> torch.Tensor:
        return self._run(layer, x, topk_ids, topk_weights)

    def _run(
        self, layer: Any, x: torch.Tensor, first: torch.Tensor, second: torch.Tensor | Routing
    ) -> torch.Tensor:
        if self.why_empty:
            raise RuntimeError(self.why_empty)
        added = None
        if not torch.compiler.is_compiling():  # as it is only on a CPU
            added = residual.get()
            report.ran(
                layer.w13_weight_packed, residual=added is not None, routing=isinstance(second, Routing)
            )
        return moe(
            x,
            first,
            second,
            PackedTensor(layer.w13_weight_packed, self.packings[0]),
            PackedTensor(layer.w2_weight_packed, self.packings[1]),
            activations=self.activations,
            gate_up_bias=getattr(layer, "w13_bias", None),
            down_bias=getattr(layer, "w2_bias", None),
            residual=added,
            expert_map=layer.expert_map,
            **self.activation,
        )


def _sharding(part: Part) -> dict[str, Any]:
    """The attributes by which vLLM's loader cuts a parameter."""
    by_columns = "k" in part.axes and part.columns > 0
    strategy = "group" if by_columns else "channel" if part.axes else "tensor"
    return {"quant_method": strategy, "is_transposed": part.axes == "kn"}


class LowmmQuantizingExperts(_ExpertsMethod):
    """From 16-bit weights, which the format may also leave as they are."""

    def __init__(self, layer: Any, activations: str, format: str) -> None:
        super().__init__(layer, [Part("weight", layer.params_dtype, "nk", fill=0)])
        self.formats = activations, format
        # gpt-oss, which has the biases, writes into its parameters without their loaders.
        self.uses_meta_device = FORMATS[format].scaled and not self.moe.has_bias
        self.needs_loader = self.uses_meta_device and not _internals.loads_random_weights()

    def _read(self, layer: Any) -> list[StoredWeight]:
        self.why_empty = _internals.why_empty(layer, layer.layer_name) if self.needs_loader else ""
        return [_store(getattr(layer, f"{name}_weight").data, *self.formats) for name in _PROJECTIONS]


class LowmmCheckpointExperts(_ExpertsMethod):
    def __init__(self, layer: Any, layout: Layout) -> None:
        self.layout = layout.without_input_scales()  # they differ by expert, so moe() finds its own
        super().__init__(layer, list(self.layout.parts))

    def _read(self, layer: Any) -> list[StoredWeight]:
        loaded = [part for part in self.parts if part.loaded]
        rows = [n for sizes, _ in self.shapes.values() for n in sizes]
        if all(part.axes and n % part.rows == 0 for part in loaded for n in rows):
            return [
                StoredWeight(self._read_together(layer, name, loaded), self.dtype) for name in self.shapes
            ]
        return [StoredWeight(weight, self.dtype) for weight in self._read_one_by_one(layer, loaded)]

    def _read_together(self, layer: Any, projection: str, parts: list[Part]) -> QuantizedWeight:
        """As one tall layer, which is far quicker."""
        (sizes, k), experts = self.shapes[projection], layer.local_num_experts
        tall = {}
        for part in parts:
            tensor, axis = getattr(layer, f"{projection}_{part.name}").data, part.axes.index("n")
            tall[part.name] = tensor.movedim(0, axis).flatten(axis, axis + 1)
        weight = self.layout.read(layer.layer_name, tall, experts * sum(sizes), k, tensor.device)
        stacked = [part.unflatten(0, (experts, -1)) for part in weight.tensor._parts()]
        tensor = QuantizedTensor._of(weight.tensor.format, (experts, sum(sizes), k), stacked)
        return QuantizedWeight(tensor, by_token(weight.activations))

    def _read_one_by_one(self, layer: Any, parts: list[Part]) -> Sequence[QuantizedWeight]:
        def read(name: str) -> QuantizedWeight:
            *_, expert, projection, i = name.split(".")
            sizes, k = self.shapes[projection]
            whole = {part: getattr(layer, f"{projection}_{part.name}").data[int(expert)] for part in parts}
            shares = {part.name: part.split(tensor, sizes)[int(i)] for part, tensor in whole.items()}
            return self.layout.read(name, shares, sizes[int(i)], k, whole[parts[0]].device)

        first, down = (
            [
                [f"{layer.layer_name}.{expert}.{projection}.{i}" for i in range(len(sizes))]
                for expert in range(layer.local_num_experts)
            ]
            for projection, (sizes, _) in self.shapes.items()
        )
        return join_experts(read, first, down, linear_in_up=self.activation["act"].endswith("_mul"))


class LowmmGptOssExperts(_ExpertsMethod):
    """Its files hold all experts in one tensor, in lowmm's plain layout."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer, [replace(part, fill=0) for part in MXFP4])  # zeros pad the last rank

    def maybe_roundup_sizes(
        self, hidden_size: int, intermediate_size_per_partition: int, *others: object, **more: object
    ) -> tuple[int, int]:
        block = FORMATS["mxfp4"].block_k  # the model's loader gives each rank whole blocks
        return hidden_size, -(-intermediate_size_per_partition // block) * block

    def _read(self, layer: Any) -> list[StoredWeight]:
        weights = []
        for name, (sizes, k) in self.shapes.items():
            data, scales = (getattr(layer, f"{name}_{part.name}").data for part in self.parts)
            tensor = QuantizedTensor("mxfp4", (len(data), sum(sizes), k), data, scales)
            weights.append(StoredWeight(QuantizedWeight(tensor), self.dtype))
        return weights
