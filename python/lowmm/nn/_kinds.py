"""Which quantized layer a module becomes."""

from torch import nn

from lowmm.nn._conv import QuantizedConv
from lowmm.nn._embedding import QuantizedEmbedding
from lowmm.nn._experts import QuantizedExperts
from lowmm.nn._layer import QuantizedLayer
from lowmm.nn._linear import QuantizedLinear

KINDS: tuple[type[QuantizedLayer], ...] = (QuantizedLinear, QuantizedConv, QuantizedExperts)


def kind_of(layer: nn.Module) -> type[QuantizedLayer] | None:
    return next((kind for kind in KINDS if kind.base_class(layer) is not None), None)


def kind_for(layer: nn.Module) -> type[QuantizedLayer]:
    """As kind_of(), for a layer that is known to be convertible. An embedding is, but only with its head."""
    kind = QuantizedEmbedding if isinstance(layer, nn.Embedding) else kind_of(layer)
    assert kind is not None
    return kind


def expected_shapes(layer: nn.Module) -> dict[str, tuple[int, ...]]:
    """The shapes that the layer's quantized weights have or would have, by their children's names."""
    if kind_of(layer) is None and not isinstance(layer, nn.Embedding):
        return {}
    kind = kind_for(layer)
    if isinstance(layer, QuantizedLayer):
        return {child: getattr(layer, child).shape for child in kind.CHILDREN.values()}
    if not kind.parameters_of(layer) or kind.why_unsupported(layer):
        return {}
    return {
        child: tuple(kind.oriented(layer, layer.get_parameter(name)).shape)
        for name, child in kind.parameters_of(layer).items()
    }
