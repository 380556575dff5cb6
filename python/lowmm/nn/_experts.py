"""The experts that transformers keeps as 3D parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import nn

from lowmm import _checks
from lowmm._gemm import gemm
from lowmm._gradient import for_inference, needs_gradient
from lowmm._moe import moe
from lowmm.nn._activations import Activation, recognize, samples, side_by_side
from lowmm.nn._groups import low_rank_groups, project_groups
from lowmm.nn._layer import QuantizedLayer
from lowmm.nn._lazy_weight import LazyWeight
from lowmm.nn._stored import StoredWeight

LowRank = tuple[torch.Tensor, torch.Tensor, float]  # scale x left @ right has its weight's shape


def _is_llama4(layer: nn.Module) -> bool:
    """Llama 4's experts take rows that are already laid out as [E, T, H], and no routing arguments."""
    return any(kind.__name__ == "Llama4TextExperts" for kind in type(layer).__mro__)


def activation_of(layer: Any) -> Activation | None:
    """Which of moe()'s activations the layer computes, if any."""
    function = getattr(layer, "act_fn", None)  # a module or a function
    is_learned = isinstance(function, nn.Module) and any(True for _ in function.parameters())
    if _is_llama4(layer) or is_learned:
        return None
    gate, up = samples(61)
    try:
        if not layer.has_gate:
            return recognize(layer.act_fn(gate.clone()), gate, None, layer)
        interleaved = not layer.is_concatenated
        return recognize(layer._apply_gate(side_by_side(gate, up, interleaved)), gate, up, layer, interleaved)
    except RuntimeError:  # the function depends on the layer's width or device
        return None


def _lazy(name: str) -> property:
    def weight(layer: "QuantizedExperts") -> torch.Tensor:
        if name not in layer._weight_names():
            raise AttributeError(name)
        return LazyWeight.of(layer, layer._shape_of(name), name)

    return property(weight)


class QuantizedExperts(QuantizedLayer):
    """Runs as one moe() call, or as two grouped GEMMs: for gradients, adapters and unknown activations.

    Attributes:
        updates: for the time of a call, LoRA's terms by the names of the weights that they add to.
        is_rearranged: whether loading has moved an order or a factor from one projection to the other.
    """

    CHILDREN: ClassVar[Mapping[str, str]] = {
        "gate_up_proj": "quantized_gate_up",
        "up_proj": "quantized_gate_up",
        "down_proj": "quantized_down",
    }

    quantized_gate_up: StoredWeight
    quantized_down: StoredWeight
    act_fn: Any
    _apply_gate: Any
    has_gate: bool
    is_concatenated: bool
    updates: Mapping[str, Sequence[LowRank]] | None = None
    is_rearranged = False
    _activation: Activation | None

    gate_up_proj, up_proj, down_proj = map(_lazy, CHILDREN)

    @classmethod
    def base_class(cls, layer: nn.Module) -> type[nn.Module] | None:
        # transformers sets these attributes on each class that follows its interface for experts.
        if _is_llama4(layer) or all(
            hasattr(layer, name) for name in ("has_gate", "is_transposed", "_apply_gate")
        ):
            return next(kind for kind in reversed(type(layer).__mro__[:-2]) if "forward" in vars(kind))
        return None

    @classmethod
    def why_unsupported(cls, layer: nn.Module) -> str:
        ranks = [layer.get_parameter(name).dim() for name in cls.parameters_of(layer)]
        return "" if ranks == [3, 3] else "its weights are not two 3D parameters"

    @classmethod
    def oriented(cls, layer: nn.Module, weight: torch.Tensor) -> torch.Tensor:
        return weight.mT if _is_llama4(layer) or layer.is_transposed else weight

    @classmethod
    def _attributes(cls, layer: nn.Module) -> dict[str, Any]:
        return {"_activation": activation_of(layer)}

    def _weight_names(self) -> tuple[str, ...]:
        return "gate_up_proj" if _is_llama4(self) or self.has_gate else "up_proj", "down_proj"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        vars(self).update(self._attributes(self))

    def forward(
        self,
        hidden_states: torch.Tensor,
        top_k_index: torch.Tensor | None = None,
        top_k_weights: torch.Tensor | None = None,
        *,
        router_indices: torch.Tensor | None = None,
        routing_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        x = self.quantized_gate_up.onto_device(_checks.tensor(hidden_states, "hidden_states"))
        ids = router_indices if top_k_index is None else top_k_index
        routing = routing_weights if top_k_weights is None else top_k_weights
        if ids is None or routing is None:
            return self._every_expert(x)
        rows = x.reshape(-1, x.shape[-1])
        ids, routing = ids.reshape(-1, ids.shape[-1]), routing.reshape(-1, ids.shape[-1])
        if not self.is_one_call() or any(needs_gradient(x, other) for other in (routing, *self._biases())):
            return self._in_steps(rows, ids, routing).to(x.dtype).view(x.shape)
        order = self.quantized_gate_up.order
        if order is None:
            return self.moe(rows, ids, routing, out_dtype=x.dtype).view(x.shape)
        # Each expert reads the columns in its own act-order, so each (token, expert) pair becomes a row.
        columns = order[ids.clamp(0, len(order) - 1)].long()
        rows = rows[:, None].expand(columns.shape).gather(2, columns).flatten(0, 1)
        each = self.moe(rows, ids.reshape(-1, 1), routing.reshape(-1, 1), out_dtype=torch.float32)
        return each.view(columns.shape).sum(1).to(x.dtype).view(x.shape)

    def require_adaptable(self) -> None:
        if self.is_rearranged or self.quantized_gate_up.order is not None:
            raise ValueError(
                "experts: were rearranged on loading, for act-order or for nvfp4's global scales, so an "
                "adapter for the plain model does not fit their weights; adapt the other layers"
            )

    def is_one_call(self) -> bool:
        return self._activation is not None and not self.updates

    def _biases(self) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        first, second = (self._parameters.get(name + "_bias") for name in self._weight_names())
        return first, second

    def moe(self, x: torch.Tensor, ids: torch.Tensor, routing: Any, **options: Any) -> torch.Tensor:
        """lowmm.moe() with this layer's weights, biases and activation.

        Shared experts that are packed with the weights take part only if `shared_experts` is given.
        """
        first, activation = self.quantized_gate_up, self._activation
        assert activation is not None
        first_bias, second_bias = self._biases()
        gate_up, routed = first.experts(), first.shape[0]
        down = self.quantized_down.experts()
        if gate_up.shape[0] != down.shape[0]:  # one has left the shared expert, as while loading
            gate_up, down = first.operand(), self.quantized_down.operand()
        if gate_up.shape[0] > routed and "shared_experts" not in options:
            options["expert_map"] = torch.arange(routed, dtype=torch.int32, device=x.device)
        return moe(
            first.narrowed(x),
            ids,
            routing,
            gate_up,
            down,
            activations=first.activations if first.quantizes_input else None,
            gate_up_bias=first_bias,
            down_bias=second_bias,
            tf32=first.tf32,
            **activation.keywords(),
            **options,
        )

    def _project(
        self, name: str, rows: torch.Tensor, group_ids: torch.Tensor, dtype: torch.dtype
    ) -> torch.Tensor:
        bias = self._parameters.get(name + "_bias")
        result = project_groups(rows, group_ids, self.stored(name), bias, dtype)
        for left, right, scale in (self.updates or {}).get(name, ()):
            up, down = (right.mT, left.mT) if _is_llama4(self) or self.is_transposed else (left, right)
            result = result + scale * low_rank_groups(rows, group_ids, down, up).to(dtype)
        return result

    def _in_steps(self, x: torch.Tensor, ids: torch.Tensor, routing: torch.Tensor) -> torch.Tensor:
        first, second = self._weight_names()
        is_local = (ids >= 0) & (ids < self.quantized_down.shape[0])
        group_ids, permutation = ids.where(is_local, -1).flatten().sort(stable=True)
        hidden = self._project(first, x[permutation // ids.shape[1]], group_ids, x.dtype)
        hidden = self._apply_gate(hidden) if self.has_gate else self.act_fn(hidden)
        # An expert's result may pass FP16's range until its routing weight is applied.
        dtype = torch.float32 if x.dtype == torch.float16 else x.dtype
        each = self._project(second, hidden, group_ids, dtype)[permutation.argsort()]
        return (each.view(*ids.shape, x.shape[-1]).float() * routing[..., None]).sum(1)

    def _every_expert(self, x: torch.Tensor) -> torch.Tensor:
        experts, _, width = self.quantized_gate_up.shape

        def project(name: str, rows: torch.Tensor) -> torch.Tensor:
            if self.updates or needs_gradient(rows):
                group_ids = torch.arange(experts, device=x.device).repeat_interleave(rows.shape[1])
                return self._project(name, rows.flatten(0, 1), group_ids, x.dtype).view(*rows.shape[:2], -1)
            stored = self.stored(name)
            result = gemm(stored.as_activations(rows), stored.operand(), out_dtype=x.dtype, tf32=stored.tf32)
            return for_inference(result, rows)

        gate, up = project("gate_up_proj", x.view(experts, -1, width)).chunk(2, -1)
        return project("down_proj", up * self.act_fn(gate)).view(-1, width)
