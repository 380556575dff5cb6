"""A layer of gated experts in one call."""

import math
from typing import Literal

import torch

from lowmm import _checks, _native
from lowmm._formats import INDICES, find_format
from lowmm._gemm import flags
from lowmm._gradient import for_inference, for_inference_out
from lowmm._packed import Operand, input_operand, operand
from lowmm._rows import quantized_rows
from lowmm._tensor import QuantizedTensor

Swiglu = Literal["plain", "clamped"]


def moe(
    x: torch.Tensor | QuantizedTensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
    gate_up: Operand,
    down: Operand,
    *,
    activations: str | None = None,
    gate_up_bias: torch.Tensor | None = None,
    down_bias: torch.Tensor | None = None,
    swiglu: Swiglu = "plain",
    interleaved: bool = False,
    alpha: float = 1.702,
    limit: float = 7.0,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    fast_accum: bool = False,
    tf32: bool = False,
    max_sms: int = 0,
) -> torch.Tensor:
    """A layer of gated experts: the sum over j of topk_weights[t, j] x down[e](swiglu(gate_up[e](x[t]))).

    Args:
        x: [..., H].
        topk_ids: [..., top k], the experts e; one outside [0, E), such as -1, is skipped.
        gate_up: [E, 2 I, H], with all gate rows first, or alternating with up rows if `interleaved`.
        down: [E, H, I].
        activations: the format that rows take before each GEMM; by default that of `x`.
        swiglu: "clamped" is gpt-oss's form, which takes `alpha` and `limit`.
    """
    x_parts, x_layout = input_operand(x, "x")
    weights = (*operand(gate_up, "gate_up"), *operand(down, "down"))
    _checks.tensor(topk_ids, "topk_ids", INDICES)
    _checks.tensor(topk_weights, "topk_weights")
    for bias, name in ((gate_up_bias, "gate_up_bias"), (down_bias, "down_bias")):
        if bias is not None:
            _checks.tensor(bias, name)
    if swiglu not in ("plain", "clamped"):
        raise ValueError(f'swiglu: is {swiglu!r}, but must be "plain" or "clamped"')
    if not x.shape or topk_ids.dim() != x.ndim or tuple(topk_ids.shape[:-1]) != tuple(x.shape[:-1]):
        raise ValueError(
            f"topk_ids: has the shape {list(topk_ids.shape)}, but x has {list(x.shape)}, and they must be "
            "[..., top k] and [..., H]"
        )
    if topk_weights.shape != topk_ids.shape:
        raise ValueError(
            f"topk_weights: has the shape {list(topk_weights.shape)}, but topk_ids has {list(topk_ids.shape)}"
        )
    result = target = _checks.output(out, out_dtype, accumulate, x.shape, x_parts[0])

    ids, routing_weights = topk_ids, topk_weights
    if x.ndim != 2:
        tokens = math.prod(x.shape[:-1])
        rows = x.reshape(tokens, x.shape[-1]) if isinstance(x, torch.Tensor) else quantized_rows(x)
        x_parts = operand(rows, "x")[0]
        ids, routing_weights = (part.reshape(tokens, topk_ids.shape[-1]) for part in (ids, routing_weights))
        target = result.contiguous().view(rows.shape)

    a_format = "" if activations is None else find_format(activations, "activations").name
    gate = (swiglu == "clamped", interleaved, alpha, limit)
    options = (gate_up_bias, down_bias, a_format, *gate, flags(accumulate, fast_accum, tf32), max_sms)
    _native.call(_native.moe, x_parts, x_layout, ids, routing_weights, *weights, target, *options)
    if target is not result and not result.is_contiguous():
        result.copy_(target.view(result.shape))
    inputs = (x, topk_weights, gate_up, down, gate_up_bias, down_bias)
    return for_inference(result, *inputs) if out is None else for_inference_out(out, accumulate, *inputs)
