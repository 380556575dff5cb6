"""A layer of experts in one call."""

from typing import Literal

import torch

from lowmm import _checks, _native
from lowmm._activation import ALPHA, LIMIT, activation, require_taken
from lowmm._formats import INDICES, find_format
from lowmm._gemm import flags
from lowmm._gradient import for_inference, for_inference_out, has_gradient
from lowmm._moe_steps import Steps
from lowmm._packed import Operand, input_operand, operand
from lowmm._routing import Routing, route, routing_arguments
from lowmm._rows import input_rows, output_rows, quantized_rows
from lowmm._tensor import QuantizedTensor

Swiglu = Literal["plain", "clamped"]


def moe(
    x: torch.Tensor | QuantizedTensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor | Routing,
    gate_up: Operand,
    down: Operand,
    *,
    activations: str | None = None,
    gate_up_bias: torch.Tensor | None = None,
    down_bias: torch.Tensor | None = None,
    act: str | None = None,
    swiglu: Swiglu = "plain",
    interleaved: bool = False,
    alpha: float | None = None,
    limit: float | None = None,
    residual: torch.Tensor | None = None,
    expert_map: torch.Tensor | None = None,
    shared_experts: int = 0,
    shared_weights: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    fast_accum: bool = False,
    tf32: bool = False,
    max_sms: int = 0,
) -> torch.Tensor:
    """A layer of experts: residual + the sum over j of topk_weights[t, j] x down[e](act(gate_up[e](x[t]))).

    moe(x, logits, routing, gate_up, down) takes the router's logits [..., E] and a Routing instead.

    Args:
        x: [..., H].
        topk_ids: [..., top k], the experts e; one outside [0, E), such as -1, is skipped.
        gate_up: [E, 2 I, H], with all gate rows first, or alternating with up rows if `interleaved`. Under an
            activation with no gate, [E, I, H].
        down: [E, H, I].
        activations: the format that rows take before each GEMM; by default that of `x`.
        act, alpha, limit: as for linear(); by default silu_mul. swiglu="clamped" is act="swiglu_oai".
        residual: of the result's shape. It may be `out`, or `x`.
        expert_map: for each of the router's ids, the expert in `gate_up` and `down`, or -1.
        shared_experts: the last this many of the E experts take every token, with weight 1 or with
            `shared_weights`, which has one value for each token.
    """
    x_parts, x_layout = input_operand(x, "x")
    weights = (*operand(gate_up, "gate_up"), *operand(down, "down"))
    router = _router_arguments(x.shape, topk_ids, topk_weights)
    for bias, name in ((gate_up_bias, "gate_up_bias"), (down_bias, "down_bias")):
        if bias is not None:
            _checks.tensor(bias, name)
    if expert_map is not None:
        _checks.tensor(expert_map, "expert_map", INDICES)
    added = None if residual is None else input_rows(_checks.shaped(residual, "residual", tuple(x.shape)))
    shares = None if shared_weights is None else _token_weights(shared_weights, x.shape)
    options = _activation_flags(act, swiglu, alpha, limit) + flags(accumulate, fast_accum, tf32)
    if interleaved:
        options += _native.INTERLEAVED
    if isinstance(x, torch.Tensor):
        x_parts[0] = input_rows(x)
        options += _native.AS_ROWS
    else:
        x_parts = quantized_rows(x)._parts()

    result = _checks.output(out, out_dtype, accumulate, x.shape, x_parts[0])
    target = output_rows(result)
    if accumulate and target is not result:
        target.copy_(result)
    a_format = "" if activations is None else find_format(activations, "activations").name
    layer = (gate_up_bias, down_bias, added, expert_map, shared_experts, shares, a_format)
    settings = (ALPHA if alpha is None else alpha, LIMIT if limit is None else limit, options, max_sms)
    variables = (x, topk_ids, topk_weights, gate_up_bias, down_bias, residual, shared_weights)
    if out is None and has_gradient(variables, (gate_up, down)) and isinstance(x, torch.Tensor):
        # The library checks a layer of no tokens, and launches nothing.
        no_router = (_no_rows(router[0]), _no_rows(router[1]) if not router[2] else router[1], *router[2:])
        no_layer = (
            *layer[:2],
            _no_rows(added),
            *layer[3:5],
            None if shares is None else shares[:0],
            a_format,
        )
        rest = (*no_router, *weights, _no_rows(target), *no_layer, *settings)
        _native.call(_native.moe, [_no_rows(x)], x_layout, *rest)
        ids, chosen = (
            route(topk_ids, topk_weights) if isinstance(topk_weights, Routing) else (topk_ids, topk_weights)
        )
        function = (act or ("swiglu_oai" if swiglu == "clamped" else "silu_mul"), interleaved, alpha, limit)
        experts = (gate_up, down, gate_up_bias, down_bias)
        steps = Steps(*experts, activations, function, expert_map, shared_experts, fast_accum, tf32, max_sms)
        total = steps.compute(_as_matrix(x), _as_matrix(ids), _as_matrix(chosen), shares).view(x.shape)
        return (total if residual is None else total + residual).to(result.dtype)
    _native.call(_native.moe, x_parts, x_layout, *router, *weights, target, *layer, *settings)
    if target is not result:
        result.copy_(target)
    inputs = (*variables, gate_up, down)
    if out is not None:
        return for_inference_out(out, accumulate, *inputs)
    return for_inference(result, *inputs, weights=(gate_up, down))


def _as_matrix(rows: torch.Tensor) -> torch.Tensor:
    return rows[None].flatten(0, -2)


def _no_rows(rows: torch.Tensor | None) -> torch.Tensor | None:
    return None if rows is None else rows.new_empty((0, rows.shape[-1]))


def _router_arguments(
    x_shape: tuple[int, ...], first: torch.Tensor, second: torch.Tensor | Routing
) -> tuple[torch.Tensor, torch.Tensor | None, list[int], float]:
    """The ids and their weights, or else the logits and their Routing, as the operator takes them."""
    name, last = ("logits", "E") if isinstance(second, Routing) else ("topk_ids", "top k")
    if isinstance(second, Routing):
        _checks.tensor(first, name)
    elif not isinstance(second, torch.Tensor):
        raise TypeError(
            f"topk_weights: has the type {type(second).__name__}, but must be a tensor, or after logits a "
            "lowmm.Routing"
        )
    else:
        _checks.tensor(first, name, INDICES)
    if not x_shape or first.dim() != len(x_shape) or tuple(first.shape[:-1]) != tuple(x_shape[:-1]):
        raise ValueError(
            f"{name}: has the shape {list(first.shape)}, but x has {list(x_shape)}, and they must be "
            f"[..., {last}] and [..., H]"
        )
    if isinstance(second, Routing):
        return input_rows(first), *routing_arguments(second)
    if _checks.tensor(second, "topk_weights").shape != first.shape:
        raise ValueError(
            f"topk_weights: has the shape {list(second.shape)}, but topk_ids has {list(first.shape)}"
        )
    return input_rows(first), input_rows(second), [], 1.0


def _token_weights(weights: torch.Tensor, x_shape: tuple[int, ...]) -> torch.Tensor:
    tokens = tuple(x_shape[:-1])
    if tuple(_checks.tensor(weights, "shared_weights").shape) not in (tokens, (*tokens, 1)):
        raise ValueError(
            f"shared_weights: has the shape {list(weights.shape)}, but must have one value for each token "
            f"of x {list(x_shape)}"
        )
    return weights.reshape(-1)


def _activation_flags(act: str | None, swiglu: Swiglu, alpha: float | None, limit: float | None) -> int:
    if swiglu not in ("plain", "clamped"):
        raise ValueError(f'swiglu: is {swiglu!r}, but must be "plain" or "clamped"')
    if act is None:
        act = "swiglu_oai" if swiglu == "clamped" else "silu_mul"
    elif swiglu == "clamped":
        raise ValueError(f"swiglu: is clamped, but act is given too, as {act}")
    if act == "none":
        raise ValueError('act: is "none", but experts need an activation')
    require_taken(act, alpha, limit)
    return activation(act)[0]
