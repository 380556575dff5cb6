"""The experts that transformers keeps as 3D parameters."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import nn

from lowmm import _checks
from lowmm._formats import FORMATS
from lowmm._gemm import gemm
from lowmm._gradient import for_inference
from lowmm._grouped import grouped_gemm
from lowmm._moe import Swiglu, moe
from lowmm.nn._layer import QuantizedLayer
from lowmm.nn._stored import StoredWeight


def _is_llama4(layer: nn.Module) -> bool:
    """Llama 4's experts take rows that are already laid out as [E, T, H], and no routing arguments."""
    return any(kind.__name__ == "Llama4TextExperts" for kind in type(layer).__mro__)


def fused_gate(layer: Any) -> Swiglu | None:
    """Which of moe()'s SwiGLU variants the layer computes, if any.

    The layer's gate is run on sample values, because configs mislead: gpt-oss's says silu.
    """
    activation = getattr(layer, "act_fn", None)  # a module or a function
    is_learned = isinstance(activation, nn.Module) and any(True for _ in activation.parameters())
    if _is_llama4(layer) or not layer.has_gate or is_learned:
        return None
    values = torch.tensor(
        [-1e4, -50, -9, -2, -0.3, 0.4, 1.5, 6, 8, 50, 1e4], dtype=torch.float32, device="cpu"
    )
    gate, up = (grid.flatten() for grid in torch.meshgrid(values, values, indexing="ij"))
    try:
        actual = layer._apply_gate(torch.stack([gate, up], 0 if layer.is_concatenated else 1).view(1, -1))[0]
    except RuntimeError:  # the gate depends on the layer's width or device, so it is not SwiGLU
        return None
    if torch.allclose(actual, nn.functional.silu(gate) * up, rtol=1e-4, atol=1e-6):
        return "plain"
    if hasattr(layer, "alpha") and hasattr(layer, "limit"):
        gate, up = gate.clamp(max=layer.limit), up.clamp(-layer.limit, layer.limit)
        if torch.allclose(actual, gate * torch.sigmoid(layer.alpha * gate) * (up + 1), rtol=1e-4, atol=1e-6):
            return "clamped"
    return None


class QuantizedExperts(QuantizedLayer):
    """SwiGLU experts run as one moe() call, and others as two grouped GEMMs around their activation."""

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
    _swiglu: Swiglu | None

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
        return {"_swiglu": fused_gate(layer)}

    def replaced_shapes(self) -> dict[str, tuple[int, ...]]:
        first = "gate_up_proj" if _is_llama4(self) or self.has_gate else "up_proj"
        return {
            name: tuple(self.oriented(self, torch.empty(stored.shape, device="meta")).shape)
            for name, stored in ((first, self.quantized_gate_up), ("down_proj", self.quantized_down))
        }

    def forward(
        self,
        hidden_states: torch.Tensor,
        top_k_index: torch.Tensor | None = None,
        top_k_weights: torch.Tensor | None = None,
        *,
        router_indices: torch.Tensor | None = None,
        routing_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        x = _checks.tensor(hidden_states, "hidden_states")
        ids = router_indices if top_k_index is None else top_k_index
        routing = routing_weights if top_k_weights is None else top_k_weights
        if ids is None or routing is None:
            return for_inference(self._every_expert(x), x)
        rows = x.reshape(-1, x.shape[-1])
        ids, routing = ids.reshape(-1, ids.shape[-1]), routing.reshape(-1, ids.shape[-1])
        order = self.quantized_gate_up.order
        if order is None:
            return for_inference(self._routed(rows, ids, routing, x.dtype).view(x.shape), x)
        # Each expert reads the columns in its own act-order, so each (token, expert) pair becomes a row.
        columns = order[ids.clamp(0, len(order) - 1)].long()
        rows = rows[:, None].expand(columns.shape).gather(2, columns).flatten(0, 1)
        each = self._routed(rows, ids.reshape(-1, 1), routing.reshape(-1, 1), torch.float32)
        return for_inference(each.view(columns.shape).sum(1).to(x.dtype).view(x.shape), x)

    def _biases(self) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        first = getattr(self, "gate_up_proj_bias" if self.has_gate else "up_proj_bias", None)
        return first, getattr(self, "down_proj_bias", None)

    def _routed(
        self, x: torch.Tensor, ids: torch.Tensor, routing: torch.Tensor, dtype: torch.dtype
    ) -> torch.Tensor:
        first, second = self.quantized_gate_up, self.quantized_down
        first_bias, second_bias = self._biases()
        if self._swiglu is None:
            return self._unfused(x, ids, routing).to(dtype)
        gate = {"alpha": self.alpha, "limit": self.limit} if self._swiglu == "clamped" else {}
        return moe(
            first.narrowed(x),
            ids,
            routing,
            first.operand(),
            second.operand(),
            activations=first.activations if FORMATS[first.activations].scaled else None,
            gate_up_bias=first_bias,
            down_bias=second_bias,
            swiglu=self._swiglu,
            interleaved=not self.is_concatenated,
            out_dtype=dtype,
            tf32=first.tf32,
            **gate,  # type: ignore[arg-type]
        )

    def _unfused(self, x: torch.Tensor, ids: torch.Tensor, routing: torch.Tensor) -> torch.Tensor:
        group_ids, permutation = ids.flatten().sort(stable=True)

        def project(
            rows: torch.Tensor, stored: StoredWeight, bias: torch.Tensor | None, dtype: torch.dtype
        ) -> torch.Tensor:
            a = stored.as_activations(rows)
            return grouped_gemm(
                a, stored.operand(), bias, group_ids=group_ids, out_dtype=dtype, tf32=stored.tf32
            )

        first_bias, second_bias = self._biases()
        hidden = project(x[permutation // ids.shape[1]], self.quantized_gate_up, first_bias, x.dtype)
        hidden = self._apply_gate(hidden) if self.has_gate else self.act_fn(hidden)
        # An expert's result may pass FP16's range until its routing weight is applied.
        dtype = torch.float32 if x.dtype == torch.float16 else x.dtype
        each = project(hidden, self.quantized_down, second_bias, dtype)[permutation.argsort()]
        return (each.view(*ids.shape, x.shape[-1]).float() * routing[..., None]).sum(1)

    def _every_expert(self, x: torch.Tensor) -> torch.Tensor:
        def project(rows: torch.Tensor, stored: StoredWeight) -> torch.Tensor:
            return gemm(stored.as_activations(rows), stored.operand(), out_dtype=x.dtype, tf32=stored.tf32)

        experts, _, width = self.quantized_gate_up.shape
        gate, up = project(x.view(experts, -1, width), self.quantized_gate_up).chunk(2, -1)
        return project(up * self.act_fn(gate), self.quantized_down).view(-1, width)
