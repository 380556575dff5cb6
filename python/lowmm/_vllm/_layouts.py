"""The tensors that a layer has in each kind of checkpoint, so that vLLM's loaders can fill and shard them.

What they mean is left to the readers in lowmm.checkpoints.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from lowmm._formats import DTYPES, FORMATS, block_count
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._compressed_tensors import _SCHEMES, CompressedTensors, _scheme
from lowmm.checkpoints._floats import Fp8, ModelOptimizer
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._gptq import Awq, Gptq, _group_size
from lowmm.checkpoints._layer import Layer, ModuleInfo, Reader

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Part:
    """One tensor of a layer whose weights are [N, K].

    Attributes:
        axes: what its dimensions run along: "nk", "kn", "n", "k", or "" for a single value.
        rows, columns: how many of N and of K an element covers. No columns means all of K.
        fill: a value that the reader accepts.
        loaded: whether the file's values count. Otherwise they are dropped, and `fill` stands for them.
    """

    name: str
    dtype: torch.dtype
    axes: str = ""
    rows: int = 1
    columns: int = 1
    fill: int = 1
    loaded: bool = True

    def shape(self, n: int, k: int) -> tuple[int, ...]:
        extents = {"n": block_count(n, self.rows), "k": block_count(k, self.columns)}
        return tuple(extents[axis] for axis in self.axes)

    def stand_in(self, n: int, k: int, device: torch.device) -> torch.Tensor:
        if self.name == "weight_shape":
            return torch.tensor([n, k], device=device)
        if self.axes == "k":  # each column's group, with `fill` columns in one
            return torch.arange(k, dtype=self.dtype, device=device) // (self.fill or k)
        return torch.full(self.shape(n, k), self.fill, dtype=self.dtype, device=device)

    def split(self, tensor: torch.Tensor, sizes: Sequence[int]) -> Sequence[torch.Tensor]:
        """For each of the layers that vLLM has joined, which have that many rows, its share of the tensor."""
        if "n" in self.axes:
            return torch.split(tensor, [block_count(n, self.rows) for n in sizes], self.axes.index("n"))
        return [tensor] * len(sizes) if self.axes else tensor.reshape(-1).unbind()


@dataclass(frozen=True)
class Layout:
    reader: Reader
    parts: Sequence[Part]

    def read(
        self, name: str, loaded: Mapping[str, torch.Tensor], n: int, k: int, device: torch.device
    ) -> QuantizedWeight:
        tensors = {
            f"{name}.{part.name}": loaded[part.name] if part.name in loaded else part.stand_in(n, k, device)
            for part in self.parts
        }
        weight = self.reader.read(Layer(tensors, name, device, ModuleInfo(name, ("Linear",))))
        # Hopper has no FP4 tensor cores, so such activations would only lose accuracy. vLLM keeps them too.
        if weight.activations is not None and FORMATS[weight.activations].four_bit:
            return replace(weight, activations=None, input_scale=None)
        is_calibrated = weight.input_scale is not None
        return weight if is_calibrated else replace(weight, activations=by_token(weight.activations))

    def without_input_scales(self) -> "Layout":
        parts = [
            replace(part, loaded=False) if part.name.startswith("input_") else part for part in self.parts
        ]
        return Layout(self.reader, parts)

    def require_fit(self, sizes: Sequence[int], k: int, whole_k: int) -> None:
        """Raises unless the parts can be cut into layers of these sizes, and into shards of K."""
        for part in self.parts:
            if part.loaded and k != whole_k and part.axes == "k":
                raise CheckpointError("act-order scatters its groups over the ranks")
            if part.loaded and k != whole_k and part.columns and k % part.columns:
                raise CheckpointError(f"a rank's {k} columns end inside a block of {part.columns}")
            if part.loaded and any(n % part.rows for n in sizes[:-1]):
                raise CheckpointError(f"a joined layer's rows end inside a block of {part.rows}")


def by_token(activations: str | None) -> str | None:
    """The format in which no two tokens share a dynamic scale, or None for the model's dtype.

    A batch holds other users' requests, and the rows that pad it for a CUDA graph may hold NaN.
    """
    if activations is None or FORMATS[activations].global_scale:
        return None
    return activations.replace("_tensor", "_row").replace("_block", "_group")


def _one(name: str, loaded: bool = True) -> Part:
    return Part(name, torch.float32, loaded=loaded)


def _plain(format: str, data: str, scales: str) -> list[Part]:
    """Elements in lowmm's own plain layout, and their scales."""
    spec = FORMATS[format]
    elements = Part(data, DTYPES[spec.element], "nk", columns=2 if spec.four_bit else 1)
    if not spec.block_rows:
        return [elements, _one(scales)]
    one = 127 if spec.scale == "e8m0" else 1
    return [elements, Part(scales, DTYPES[spec.scale], "nk", spec.block_rows, spec.block_k, one)]


def gptq(settings: Settings, name: str, dtype: torch.dtype) -> Layout:
    # vLLM takes only symmetric GPTQ, and does not look at its zero points.
    settings = {**Gptq(settings)._settings(name), "checkpoint_format": "gptq_v2", "dynamic": None}
    if not settings.get("sym", True):
        raise CheckpointError("dynamic: gives it zero points")
    reader, group = Gptq(settings), max(_group_size(settings), 0)
    per_word = 32 // settings["bits"]
    halves = (0x88888888 if settings["bits"] == 4 else 0x80808080) - 2**32
    parts = [
        Part("qweight", torch.int32, "kn", columns=per_word),
        Part("scales", dtype, "kn", columns=group),
        Part("qzeros", torch.int32, "kn", per_word, group, halves, loaded=False),
        Part("g_idx", torch.int32, "k", fill=group, loaded=bool(settings.get("desc_act") and group)),
    ]
    return Layout(reader, parts)


def awq(settings: Settings, dtype: torch.dtype) -> Layout:
    reader = Awq(settings)
    group = max(reader.group, 0)
    parts = [
        Part("qweight", torch.int32, "kn", rows=8),
        Part("scales", dtype, "kn", columns=group),
        Part("qzeros", torch.int32, "kn", 8, group),
    ]
    return Layout(reader, parts)


def fp8(settings: Settings) -> Layout:
    if settings.get("store_dtype"):
        raise CheckpointError(f"store_dtype: is {settings['store_dtype']!r}, which lowmm does not read")
    reader = Fp8(settings)
    if reader.blocks:
        return Layout(reader, _plain("fp8_block", "weight", "weight_scale_inv"))
    return Layout(
        reader, [*_plain("fp8_tensor", "weight", "weight_scale"), _one("input_scale", reader.static)]
    )


def model_optimizer(algorithm: str) -> Layout:
    reader = ModelOptimizer({"quant_algo": algorithm})
    format = reader._ALGORITHMS[algorithm][0]
    if format == "fp8_block":
        raise CheckpointError(f"quant_algo: is {algorithm}, whose scales lowmm cannot shard")
    data, scales = _plain(format, "weight", "weight_scale")
    parts = [data, replace(scales, axes="n") if format == "fp8_row" else scales]
    parts.append(_one("input_scale", format == "fp8_tensor"))
    return Layout(reader, [*parts, _one("weight_scale_2")] if format == "nvfp4" else parts)


def compressed_tensors(settings: Settings, group: Settings, dtype: torch.dtype) -> Layout:
    """`group` is the entry of config_groups that applies."""
    if group.get("output_activations"):
        raise CheckpointError("output_activations: are quantized, which lowmm does not do")
    reader = CompressedTensors(
        {**settings, "config_groups": {"group": {**group, "targets": ["Linear"]}}, "ignore": []}
    )
    weights, inputs = group["weights"], group.get("input_activations") or {}
    static = (
        inputs.get("strategy") == "tensor" and inputs.get("symmetric", True) and not inputs.get("dynamic")
    )
    parts = [
        _one("input_scale", bool(static)),
        _one("input_zero_point", False),
        _one("input_global_scale", False),
    ]

    scheme = kind, bits, strategy, block = _scheme(weights)
    if kind == "int" and strategy in ("group", "channel"):
        packed, columns = group["format"] == "pack-quantized", max(block or 0, 0)
        integers, per_word = (torch.int32, 32 // bits) if packed else (torch.int8, 1)
        parts.append(Part("weight_packed" if packed else "weight", integers, "nk", columns=per_word))
        parts.append(
            Part("weight_scale", dtype if packed or bits == 4 else torch.float32, "nk", columns=columns)
        )
        parts.append(Part("weight_shape", torch.int64, loaded=False))
        if not weights.get("symmetric", True):
            parts.append(Part("weight_zero_point", integers, "nk", per_word, columns))
        if weights.get("actorder") in ("group", "dynamic"):
            parts.append(Part("weight_g_idx", torch.int32, "k", fill=columns))
    elif scheme in _SCHEMES:  # or the reader refuses it
        parts += _plain(_SCHEMES[scheme], "weight_packed" if bits == 4 else "weight", "weight_scale")
        if _SCHEMES[scheme] == "nvfp4":
            parts.append(_one("weight_global_scale"))
    return Layout(reader, parts)


MXFP4 = _plain("mxfp4", "weight", "weight_scale")
