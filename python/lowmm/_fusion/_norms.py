"""Finds an RMSNorm that is written out in elementary operators."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.fx import Node

from lowmm._fusion._nodes import aten, before_casts, calls, value


class Norm(NamedTuple):
    x: Node
    gain: Node
    eps: float
    offset: float


def with_gain(x: Node, gain: Any, eps: float) -> Norm | None:
    """Looks through the 1 + weight of Gemma's norms, which would otherwise be a kernel of its own."""
    gain, offset = before_casts(gain), 0.0
    if plus := _plus_constant(gain):
        gain, offset = before_casts(plus[0]), plus[1]
    if not isinstance(gain, Node) or value(gain).shape != value(x).shape[-1:]:
        return None
    return Norm(x, gain, eps, offset)


def find_norm(result: Node) -> Norm | None:
    """Matches x * rsqrt(mean(x^2, -1) + eps) * gain, with casts anywhere."""
    for normalized, gain in _factors(result):
        for x, inverse_rms in _factors(normalized):
            plus = _plus_constant(inverse_rms.args[0]) if calls(inverse_rms, aten.rsqrt.default) else None
            if plus and _is_mean_square(plus[0], x):
                return with_gain(x, gain, plus[1])
    return None


def _factors(node: Any) -> Iterator[tuple[Any, Any]]:
    """A product's two factors, in either order."""
    if calls(product := before_casts(node), aten.mul.Tensor):
        a, b = map(before_casts, product.args)
        yield a, b
        yield b, a


def _plus_constant(node: Any) -> tuple[Any, float] | None:
    is_sum = calls(node, aten.add.Tensor, aten.add.Scalar) and len(node.args) == 2 and not node.kwargs
    return (node.args[0], float(node.args[1])) if is_sum and isinstance(node.args[1], int | float) else None


def _is_mean_square(mean: Any, x: Node) -> bool:
    if not calls(mean, aten.mean.dim) or not isinstance(x, Node):
        return False
    square, *rest = mean.args
    if rest not in ([[-1], True], [[value(x).dim() - 1], True]):
        return False
    if calls(square, aten.pow.Tensor_Scalar):
        return before_casts(square.args[0]) is x and square.args[1] == 2
    return (x, x) in _factors(square)
