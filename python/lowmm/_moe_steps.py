"""moe() with a gradient: two grouped GEMMs, and torch's operators round them."""

from dataclasses import dataclass

import torch

from lowmm._activation import activated
from lowmm._convert import quantize
from lowmm._dispatch import through_experts
from lowmm._formats import DTYPES, FLOAT_NAMES, FORMATS
from lowmm._grouped import GroupedGradient, grouped_gemm
from lowmm._packed import Operand


@dataclass
class Steps:
    """Arguments of moe(), which it has checked."""

    gate_up: Operand
    down: Operand
    gate_up_bias: torch.Tensor | None
    down_bias: torch.Tensor | None
    activations: str | None
    act: tuple[str, bool, float | None, float | None]  # as activated() takes it
    expert_map: torch.Tensor | None
    shared_experts: int
    fast_accum: bool
    tf32: bool
    max_sms: int

    def compute(
        self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, shared_weights: torch.Tensor | None
    ) -> torch.Tensor:
        """For `x` [T, H], `ids` and `weights` [T, top k], and `shared_weights` [T]."""
        experts = self.down.shape[0]
        routed = experts - self.shared_experts
        if self.expert_map is not None:
            known = self.expert_map.shape[0]
            table = torch.cat([self.expert_map, self.expert_map.new_full((1,), -1)])
            ids = table[ids.where((ids >= 0) & (ids < known), known)]
        if self.shared_experts:
            shared = torch.arange(routed, experts, device=x.device).expand(x.shape[0], -1)
            shares = weights.new_ones(()) if shared_weights is None else shared_weights[:, None]
            ids = torch.cat([ids.where(ids < routed, -1), shared], 1)
            weights = torch.cat([weights, shares.expand(shared.shape)], 1)
        return through_experts(x, ids, weights, experts, self._run)

    def _run(self, rows: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
        format = self.activations or FLOAT_NAMES[rows.dtype]
        dtype = torch.bfloat16 if FORMATS[format].scaled else DTYPES[format]
        inner = activated(
            self._project(rows, sizes, self.gate_up, self.gate_up_bias, format, dtype), *self.act
        )
        # An expert's result may pass FP16's range until its routing weight is applied.
        wide = torch.float32 if dtype == torch.float16 else dtype
        return self._project(inner, sizes, self.down, self.down_bias, format, wide)

    def _project(
        self,
        rows: torch.Tensor,
        sizes: torch.Tensor,
        w: Operand,
        bias: torch.Tensor | None,
        format: str,
        dtype: torch.dtype,
    ) -> torch.Tensor:
        is_scaled = FORMATS[format].scaled
        rows = rows if is_scaled else rows.to(DTYPES[format])
        with torch.no_grad():
            a = quantize(rows, "fp8_group" if format == "fp8_block" else format) if is_scaled else rows
            result = grouped_gemm(
                a,
                w,
                bias,
                m_sizes=sizes,
                out_dtype=dtype,
                fast_accum=self.fast_accum,
                tf32=self.tf32,
                max_sms=self.max_sms,
            )
        return GroupedGradient.apply(result, rows, bias, w, "m_sizes", sizes, self.tf32, 0, self.max_sms)  # type: ignore[no-any-return, no-untyped-call]
