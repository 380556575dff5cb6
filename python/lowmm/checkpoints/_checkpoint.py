"""Checkpoint: finds a folder's method and its quantized layers, and reads them one at a time."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from lowmm import _checks, _saved
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._compressed_tensors import CompressedTensors
from lowmm.checkpoints._floats import FbgemmFp8, Fp8, GptOss, Lowmm, ModelOptimizer, Mxfp8
from lowmm.checkpoints._folder import CheckpointError, Tensors, read_json
from lowmm.checkpoints._gptq import AutoRound, Awq, Gptq
from lowmm.checkpoints._layer import Layer, ModuleInfo, Reader, setting

READERS: dict[str, type[Reader]] = {
    "gptq": Gptq,
    "awq": Awq,
    "auto-round": AutoRound,
    "compressed-tensors": CompressedTensors,
    "fp8": Fp8,
    "mxfp8": Mxfp8,
    "fbgemm_fp8": FbgemmFp8,
    "mxfp4": GptOss,
    "modelopt": ModelOptimizer,
    "lowmm": Lowmm,
}
_WIDE_TYPES = ("F64", "F32", "F16", "BF16")

# Scales for a quantized KV cache, or for quantized outputs. Both stay unquantized here.
_UNUSED = (".k_scale", ".v_scale", ".q_scale", ".kv_scale", ".output_scale", ".output_zero_point")


class Checkpoint(Mapping[str, QuantizedWeight]):
    """A folder's quantized weights by layer name, such as "model.layers.0.mlp.down_proj".

    Each is read from its file when it is asked for, with no value changed.

    Attributes:
        method: the config's `quant_method`, such as "gptq" or "compressed-tensors".
        config: the content of config.json.
    """

    def __init__(self, folder: str | os.PathLike[str], *, device: torch.device | str = "cpu") -> None:
        self.folder = Path(folder)
        self.device = _checks.device(device)
        if not self.folder.is_dir():
            raise CheckpointError(
                f"{folder}: is not a folder; `hf download` fetches a model from the Hub into one"
            )
        self.config = read_json(self.folder / "config.json")
        self._tensors = Tensors(self.folder)
        self._find_layers(self._settings())
        if not self._layers:
            raise CheckpointError(f"{folder}: has no tensor of a {self.method} layer, as its config promises")

    @classmethod
    def _of_saved_files(cls, files: list[Path]) -> "Checkpoint":
        """Of lowmm's own files, which a library has found."""
        self = object.__new__(cls)
        self.folder, self.device, self.config = files[0].parent, torch.device("cpu"), {}
        self._tensors = Tensors(files)
        self._find_layers({"quant_method": "lowmm"})
        return self

    def _find_layers(self, settings: Mapping[str, Any]) -> None:
        self.method: str = setting(settings, "quant_method method", list(READERS))
        self._reader = READERS[self.method](settings)
        if self.method == "lowmm":
            self._tensors.drop(_saved.is_placeholder)

        self._layers: dict[str, list[str]] = {}
        for name in self._tensors:
            marks = [mark for mark in self._reader.MARKS if name.endswith(mark)]
            is_narrow = name.endswith(".weight") and self._tensors.type_name(name) not in _WIDE_TYPES
            if is_narrow and self.method != "lowmm":
                marks.append(".weight")  # a low-precision weight is quantized even if its scales are missing
            if marks:
                self._layers.setdefault(name.removesuffix(marks[0]), []).append(name)
        self._below = defaultdict(list)
        for name in self._tensors:
            if not name.endswith((".bias", *_UNUSED)):
                self._below[name.rpartition(".")[0]].append(name)

    def _settings(self) -> Mapping[str, Any]:
        """The quantization's settings, from wherever its producer puts them."""
        if any(name.endswith(Lowmm.MARKS) for name in self._tensors):
            return {"quant_method": "lowmm"}
        text = setting(self.config, "text_config", dict, {})
        inline: dict[str, Any] = setting(
            self.config, "quantization_config compression_config", dict, text.get("quantization_config") or {}
        )
        by_another = not str(inline.get("quant_method", "modelopt")).startswith("modelopt")
        if (path := self.folder / "hf_quant_config.json").exists() and not by_another:
            return {
                **inline,
                **setting(read_json(path), "quantization", dict),
                "quant_method": "modelopt",
            }
        if (path := self.folder / "quantize_config.json").exists():
            own = read_json(path)
            return {"quant_method": own.get("method", "gptq"), **own, **inline}
        if (path := self.folder / "quant_config.json").exists():
            return {"quant_method": "awq", **read_json(path), **inline}
        if inline:
            return inline
        if any(name.endswith(".blocks") for name in self._tensors):
            return {"quant_method": "mxfp4"}
        raise CheckpointError(
            f"{self.folder}: has no quantization_config; load it with transformers and call quantize_model()"
        )

    def __getitem__(self, name: str) -> QuantizedWeight:
        return self._read(name, None, self.device)

    def _read(self, name: str, module: ModuleInfo | None, device: torch.device) -> QuantizedWeight:
        if name not in self._layers:
            raise KeyError(name)
        layer = Layer(self._tensors, name, device, module)
        weight = self._reader.read(layer)
        for unknown in sorted({*self._below[name], *self._layers[name]} - layer.taken):
            raise CheckpointError(
                f"{unknown}: is not part of the {self.method} layout, and may change the values"
            )
        return weight

    def _bytes_of(self, name: str) -> int:
        return sum(self._tensors[part].nbytes for part in {*self._below[name], *self._layers[name]})

    def __contains__(self, name: object) -> bool:
        return name in self._layers

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)

    def other_tensors(self) -> dict[str, torch.Tensor]:
        """All that is not quantized, biases included, by tensor name. They are mapped from the files."""
        quantized = {
            name for layer, marked in self._layers.items() for name in (*marked, *self._below[layer])
        }
        others = {name: self._tensors[name] for name in self._tensors if name not in quantized}
        for name, tensor in others.items():
            if tensor.is_floating_point() and tensor.element_size() == 1 and not name.endswith(_UNUSED):
                raise CheckpointError(f"{name}: is {tensor.dtype}, but is not part of a {self.method} layer")
        return {name: tensor for name, tensor in others.items() if not name.endswith(_UNUSED)}
