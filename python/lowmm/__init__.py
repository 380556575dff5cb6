"""Low-precision GEMM, MoE and convolutions for PyTorch. See docs/python.md and docs/transformers.md."""

from lowmm import _integrations, _native, nn, training
from lowmm._config import LowmmConfig
from lowmm._conv import conv3d
from lowmm._conv_fusion import ChannelNorm, conv3d_interleave, conv3d_phase_filter, conv3d_prepare
from lowmm._convert import dequantize, dequantize_rows, quantize
from lowmm._export import export
from lowmm._files import load, save
from lowmm._formats import formats
from lowmm._gemm import gemm
from lowmm._grouped import grouped_gemm
from lowmm._join import cat, stack
from lowmm._join_layers import cat_layers
from lowmm._linear import linear
from lowmm._model import dequantize_model, quantize_model
from lowmm._moe import moe
from lowmm._native import why_unavailable
from lowmm._norm import RmsNorm, rms_norm
from lowmm._packed import PackedTensor, pack
from lowmm._report import Report
from lowmm._routing import Routing, route
from lowmm._tensor import QuantizedTensor
from lowmm._transposed import quantize_transposed
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints import Checkpoint, CheckpointError, from_pretrained

__version__ = _native.version
_integrations.install()

__all__ = [
    "ChannelNorm",
    "Checkpoint",
    "CheckpointError",
    "LowmmConfig",
    "PackedTensor",
    "QuantizedTensor",
    "QuantizedWeight",
    "Report",
    "RmsNorm",
    "Routing",
    "cat",
    "cat_layers",
    "conv3d",
    "conv3d_interleave",
    "conv3d_phase_filter",
    "conv3d_prepare",
    "dequantize",
    "dequantize_model",
    "dequantize_rows",
    "export",
    "formats",
    "from_pretrained",
    "gemm",
    "grouped_gemm",
    "linear",
    "load",
    "moe",
    "nn",
    "pack",
    "quantize",
    "quantize_model",
    "quantize_transposed",
    "rms_norm",
    "route",
    "save",
    "stack",
    "training",
    "why_unavailable",
]
