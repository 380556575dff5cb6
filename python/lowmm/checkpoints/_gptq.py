"""GPTQ and AWQ, which both keep W transposed, in int32 words."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from lowmm._formats import FLOATS
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._integers import fields, group_count, integer_weights
from lowmm.checkpoints._layer import Layer, Reader, setting

WORDS = (torch.int32,)


def _group_size(config: Mapping[str, Any]) -> int:
    group: int = setting(config, "group_size q_group_size", int)
    if group < 1 and group != -1:
        raise CheckpointError(f"group_size: is {group}, but must be positive, or -1 for whole rows")
    return group


class Gptq(Reader):
    MARKS = (".qweight", ".qzeros", ".g_idx")

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        setting(config, "is_marlin_format", [False], False)
        setting(config, "pack_dtype", ["int32", "torch.int32"], "int32")
        setting(config, "bits", [4, 8])
        setting(config, "rotation", [None])
        _group_size(config)
        self.version = (
            1 if setting(config, "checkpoint_format format", ["gptq", "gptq_v2"], "gptq") == "gptq" else 2
        )
        meta = setting(config, "meta", dict, {})
        producer = re.search(r"gptqmodel:(\d+)\.(\d+)", str(meta.get("quantizer")))
        self.borrows = producer is not None and (int(producer[1]), int(producer[2])) >= (0, 9)

    def _settings(self, name: str) -> Mapping[str, Any]:
        for pattern, changes in setting(self.config, "dynamic", dict, {}).items():
            try:
                if not pattern.startswith("-:") and re.match(pattern.removeprefix("+:"), name):
                    return {**self.config, **changes}
            except (re.error, TypeError) as error:
                raise CheckpointError(f"dynamic: has the unusable entry {pattern!r}: {error}") from None
        return self.config

    def read(self, layer: Layer) -> QuantizedWeight:
        settings = self._settings(layer.name)
        bits, group = setting(settings, "bits", [4, 8]), _group_size(settings)
        codes = fields(layer.take("qweight", WORDS, (None, None)).T, bits)
        n, k = codes.shape
        scale_groups = group_count(k, group)
        scales = layer.scales("scales", FLOATS, (scale_groups, n)).T
        words = layer.take("qzeros", WORDS, (scale_groups, -(-n * bits // 32)))
        if (
            settings.get("desc_act")
            and not settings.get("static_groups")
            and scale_groups > 1
            and not layer.has("g_idx")
        ):
            raise layer.error("g_idx", "is missing, but desc_act needs it")

        if self.version == 1:
            # Version 1 stores each zero point less 1. For a zero point of 0, GPTQModel borrows from the next
            # field, which adding to the whole word undoes. AutoGPTQ overwrites the fields above it.
            lower_fields = fields(words, bits).view(scale_groups, -1, 32 // bits)[..., :-1]
            if not self.borrows and (lower_fields == 2**bits - 1).any():
                raise layer.error(
                    "qzeros", "holds a zero point of 0, which its producer stored over its neighbours"
                )
            words = (words.long() + (0x11111111 if bits == 4 else 0x01010101)).int()
        zeros = fields(words, bits)[:, :n].T
        if not setting(settings, "sym", bool, True):
            return integer_weights(layer, codes, bits, group, scales, zeros, "g_idx")
        if (zeros != 2 ** (bits - 1)).any():
            rule = f"does not hold what the config says, symmetric zero points of version {self.version}"
            raise layer.error("qzeros", rule)
        return integer_weights(layer, codes, bits, group, scales, None, "g_idx")


class Awq(Reader):
    MARKS = (".qweight", ".qzeros")

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        setting(config, "bits w_bit", [4])
        setting(config, "version format", ["gemm"], "gemm")
        self.group = _group_size(config)

    def read(self, layer: Layer) -> QuantizedWeight:
        codes = _along_n(layer.take("qweight", WORDS, (None, None)))
        n, k = codes.shape
        scale_groups = group_count(k, self.group)
        scales = layer.scales("scales", FLOATS, (scale_groups, n)).T
        zeros = _along_n(layer.take("qzeros", WORDS, (scale_groups, n // 8)))
        return integer_weights(layer, codes, 4, self.group, scales, zeros, "g_idx")


class AutoRound(Reader):
    """GPTQ's or AWQ's tensors. `extra_config` changes the settings of layers, by name or by pattern."""

    MARKS = Gptq.MARKS

    # Each packing's reader, and its `format` there.
    _PACKINGS: Mapping[str, tuple[type[Reader], str]] = {
        "auto_round:auto_gptq": (Gptq, "gptq"),
        "auto_round:gptqmodel": (Gptq, "gptq_v2"),
        "auto_round": (Gptq, "gptq_v2"),
        "auto_round:auto_awq": (Awq, "gemm"),
    }

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.packing = setting(config, "packing_format", list(self._PACKINGS), "auto_round:auto_gptq")
        self._reader(config)

    def _reader(self, settings: Mapping[str, Any]) -> Reader:
        setting(settings, "data_type", ["int", "int_sym", "int_asym"], "int")
        kind, format = self._PACKINGS[self.packing]
        return kind({key: settings.get(key) for key in ("bits", "group_size", "sym")} | {"format": format})

    def read(self, layer: Layer) -> QuantizedWeight:
        extras = setting(self.config, "extra_config", dict, {})
        names = [layer.name] if layer.module is None else [layer.name, layer.module.name]
        try:
            keys = [name for name in names if name in extras]
            keys = keys or [key for key in extras if any(re.fullmatch(key, name) for name in names)]
        except re.error as error:
            raise CheckpointError(
                f"extra_config: has the unusable entry {error.pattern!r}: {error}"
            ) from None
        changes = setting({"extra_config": extras[keys[0]]}, "extra_config", dict) if keys else {}
        return self._reader({**self.config, **changes}).read(layer)


def _along_n(words: torch.Tensor) -> torch.Tensor:
    """[N, rows] from words [rows, N / 8], whose fields hold the columns 0, 2, 4, 6, 1, 3, 5, 7."""
    return fields(words, 4).view(*words.shape, 2, 4).permute(1, 3, 2, 0).reshape(-1, len(words))
