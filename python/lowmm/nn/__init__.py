"""The layers that quantize_model() and from_pretrained() make. Each also remains an instance of its class."""

from lowmm.nn._conv import QuantizedConv
from lowmm.nn._embedding import QuantizedEmbedding
from lowmm.nn._experts import QuantizedExperts
from lowmm.nn._layer import QuantizedLayer
from lowmm.nn._linear import QuantizedLinear
from lowmm.nn._scaled_activation import ScaledActivation
from lowmm.nn._stored import StoredWeight

__all__ = [
    "QuantizedConv",
    "QuantizedEmbedding",
    "QuantizedExperts",
    "QuantizedLayer",
    "QuantizedLinear",
    "ScaledActivation",
    "StoredWeight",
]
