"""Which entry of compressed-tensors' config_groups applies to a layer, by that package's own rule.

Its `match_targets` ranks an exact name first, then the regular expressions, and then the class names, each
kind in sorted order. A target that several groups list belongs to the last of them.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._layer import Layer, setting

Settings = Mapping[str, Any]

_EMBEDDING = re.compile(r"(^|\.)(embed_(tokens|positions|in)|\w*embeddings?|wte|wpe|shared)$")


class Targets:
    def __init__(self, groups: Sequence[Settings], ignore: Sequence[str]) -> None:
        by_target = {str(target): group for group in groups for target in setting(group, "targets", list)}
        self._groups = dict(sorted(by_target.items(), key=lambda entry: ("re:" in entry[0], entry[0])))
        self._with_weights = [group for group in groups if group.get("weights")]
        self._ignore = [str(entry) for entry in ignore]
        _check_patterns("targets", list(by_target))
        _check_patterns("ignore", self._ignore)

    def group_of(self, layer: Layer) -> Settings:
        # transformers renames some layers on loading. A config has the names that its producer's model had.
        names = [layer.name] if layer.module is None else [layer.name, layer.module.name]
        classes = _likely_classes(layer.name) if layer.module is None else layer.module.classes
        if all(any(_names(entry, name) or entry in classes for entry in self._ignore) for name in names):
            raise CheckpointError(f"{layer.name}: is quantized, but the config lists it under ignore")
        found = [group for target, group in self._groups.items() if any(_names(target, n) for n in names)]
        if not found:
            found = [group for target, group in self._groups.items() if target in classes]
            if layer.module is None:
                found = self._with_unknown_classes(layer.name, found[:1])
        if not found and len(self._with_weights) == 1:  # no other group can have quantized the layer
            found = self._with_weights
        if not found or not found[0].get("weights"):
            raise CheckpointError(f"{layer.name}: is quantized, but no entry of config_groups targets it")
        return found[0]

    def _with_unknown_classes(self, name: str, found: list[Settings]) -> list[Settings]:
        """Without a model, a layer may be of any subclass that the config names, so those must agree."""
        for target, group in self._groups.items():
            is_class = target.isidentifier() and target[0].isupper()
            if is_class and target not in ("Linear", "Embedding", "Module") and group.get("weights"):
                found = found or [group]
                if any(group.get(key) != found[0].get(key) for key in ("weights", "input_activations")):
                    raise CheckpointError(
                        f"{name}: may or may not be a {target}, which config_groups targets; "
                        "from_pretrained() has the model, and can tell"
                    )
        return found


def _names(target: str, name: str) -> bool:
    return bool(re.match(target[3:], name)) if target.startswith("re:") else target == name


def _likely_classes(name: str) -> tuple[str, ...]:
    """The producer quantizes only these two kinds of module."""
    return ("Embedding" if _EMBEDDING.search(name) else "Linear", "Module")


def _check_patterns(key: str, entries: Sequence[str]) -> None:
    for entry in entries:
        try:
            _names(entry, "")
        except re.error as error:
            raise CheckpointError(f"{key}: has the unusable entry {entry!r}: {error}") from None
