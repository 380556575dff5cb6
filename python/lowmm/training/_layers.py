"""Linear layers and experts that keep their parameters, and multiply in FP8."""

import functools
import math
from typing import Any, ClassVar

import torch
from torch import nn

from lowmm import _checks
from lowmm._dispatch import through_experts
from lowmm.nn._experts import QuantizedExperts
from lowmm.nn._layer import QuantizedLayer, change_class
from lowmm.nn._linear import QuantizedLinear
from lowmm.training._gemms import project


class Fp8Layer(nn.Module):
    """A mixin that goes into a layer's MRO just before the class whose `forward` it replaces.

    The layer keeps its identity, parameters and hooks. Once quantize_model() has converted it too, the
    quantized layer's `forward` runs, so the mixin's names must differ from that layer's.
    """

    fp8_recipe: str  # empty once reverted
    fp8_fast_accum: bool
    _fp8_ancestry: ClassVar[tuple[type, type, type]]

    @classmethod
    def install(cls, layer: nn.Module, base: type[nn.Module], recipe: str, fast_accum: bool) -> None:
        if not isinstance(layer, Fp8Layer):
            change_class(layer, _mixed_class(cls, base, type(layer)))  # type: ignore[arg-type]
        vars(layer).update(fp8_recipe=recipe, fp8_fast_accum=fast_accum)

    def _revert_fp8(self) -> None:
        """A class that FSDP or quantize_model() has derived from this one must stay."""
        self.fp8_recipe = ""
        if "_fp8_ancestry" in vars(type(self)):
            del self.fp8_recipe, self.fp8_fast_accum
            change_class(self, self._fp8_ancestry[-1])

    def _runs_fp8(self) -> bool:
        return self.fp8_recipe != "" and not isinstance(self, QuantizedLayer)

    def extra_repr(self) -> str:
        plain = super().extra_repr()
        return f"{plain}, recipe={self.fp8_recipe}".lstrip(", ") if self._runs_fp8() else plain

    def __reduce_ex__(self, protocol: Any) -> Any:
        if "_fp8_ancestry" not in vars(type(self)):  # a later conversion has changed the class again
            return super().__reduce_ex__(protocol)
        return _empty_layer, self._fp8_ancestry, self.__getstate__()  # type: ignore[no-untyped-call]


class Fp8Linear(Fp8Layer):
    weight: torch.Tensor
    bias: torch.Tensor | None

    def forward(self, input: torch.Tensor) -> Any:
        if not self._runs_fp8():
            return super().forward(input)
        weight = QuantizedLinear.oriented(self, self.weight)
        n, k = weight.shape
        if _checks.tensor(input, "input").dim() == 0 or input.shape[-1] != k:
            raise ValueError(f"input: has the shape {list(input.shape)}, but must be [..., {k}]")
        if input.dim() == 2:
            return project(input, weight, self.bias, self.fp8_recipe, self.fp8_fast_accum)
        rows = input.reshape(math.prod(input.shape[:-1]), k)
        return project(rows, weight, self.bias, self.fp8_recipe, self.fp8_fast_accum).view(
            *input.shape[:-1], n
        )


class Fp8Experts(Fp8Layer):
    act_fn: Any
    _apply_gate: Any
    has_gate: bool
    down_proj: torch.Tensor

    def forward(
        self,
        hidden_states: torch.Tensor,
        top_k_index: torch.Tensor | None = None,
        top_k_weights: torch.Tensor | None = None,
        *,
        router_indices: torch.Tensor | None = None,
        routing_weights: torch.Tensor | None = None,
    ) -> Any:
        ids = router_indices if top_k_index is None else top_k_index
        weights = routing_weights if top_k_weights is None else top_k_weights
        if not self._runs_fp8():
            return super().forward(hidden_states, *(() if ids is None else (ids, weights)))
        x = _checks.tensor(hidden_states, "hidden_states")
        rows, experts = x.reshape(-1, x.shape[-1]), self.down_proj.shape[0]
        if ids is None or weights is None:  # Llama 4 has laid out equal runs of rows itself
            sizes = torch.full((experts,), rows.shape[0] // experts, device=x.device)
            gate, up = self._project_fp8("gate_up_proj", rows, sizes).chunk(2, -1)
            return self._project_fp8("down_proj", up * self.act_fn(gate), sizes)
        ids, weights = ids.reshape(-1, ids.shape[-1]), weights.reshape(-1, ids.shape[-1])
        return through_experts(rows, ids, weights, experts, self._experts_fp8).to(x.dtype).view(x.shape)

    def _experts_fp8(self, rows: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
        if self.has_gate:
            hidden = self._apply_gate(self._project_fp8("gate_up_proj", rows, sizes))
        else:
            hidden = self.act_fn(self._project_fp8("up_proj", rows, sizes))
        return self._project_fp8("down_proj", hidden, sizes)

    def _project_fp8(self, name: str, rows: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
        weight = QuantizedExperts.oriented(self, getattr(self, name))
        bias = getattr(self, name + "_bias", None)
        return project(rows, weight, bias, self.fp8_recipe, self.fp8_fast_accum, sizes)


@functools.cache
def _mixed_class(mixin: type, base: type, original: type) -> type[nn.Module]:
    parents = (mixin, base) if original is base else (original, _mixed_class(mixin, base, base))
    members = {"_fp8_ancestry": (mixin, base, original), "__module__": "lowmm.training"}
    return type(f"Fp8{original.__name__}", parents, members)


def _empty_layer(mixin: type, base: type, original: type) -> nn.Module:
    return object.__new__(_mixed_class(mixin, base, original))
