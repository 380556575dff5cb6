"""The files of a checkpoint: its JSON, and its tensors across shards. Nothing is unpickled."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from lowmm._alignment import aligned

_MOST_LEVELS = 64
_SINGLE = "model.safetensors"
_SHARD = re.compile(r"(.*-)(\d+)(-of-(\d+)\.safetensors)")


class CheckpointError(ValueError):
    """A checkpoint that cannot be loaded exactly. The message starts with the file, tensor or key."""


def _refuse_pointer(path: Path) -> None:
    if not path.is_file():
        raise CheckpointError(f"{path}: is missing")
    with path.open("rb") as file:
        if file.read(24) == b"version https://git-lfs.":
            raise CheckpointError(f"{path}: is a Git LFS pointer; fetch the file with `git lfs pull`")


def read_json(path: Path) -> dict[str, Any]:
    _refuse_pointer(path)
    too_deep = CheckpointError(f"{path}: is nested deeper than {_MOST_LEVELS} levels")
    try:
        content = json.loads(path.read_bytes())  # which finds the encoding, and drops a byte-order mark
    except ValueError as error:
        raise CheckpointError(f"{path}: is not JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(content, dict):
        raise CheckpointError(f"{path}: must hold a JSON object")
    level: list[Any] = [content]
    for _ in range(_MOST_LEVELS):
        entries = (
            entry for value in level for entry in (value.values() if isinstance(value, dict) else value)
        )
        level = [entry for entry in entries if isinstance(entry, dict | list)]
    if level:
        raise too_deep
    return content


def open_safetensors(path: Path) -> Any:
    _refuse_pointer(path)
    try:
        return safe_open(path, framework="pt")
    except SafetensorError as error:
        raise CheckpointError(f"{path}: is not a whole safetensors file: {error}") from None


class Tensors(Mapping[str, torch.Tensor]):
    """A folder's tensors by name. The files are mapped, and only a misaligned tensor is copied."""

    def __init__(self, source: Path | list[Path]) -> None:
        """`source` is the folder, or the files."""
        self._files: dict[str, Any] = {}
        if isinstance(source, list):
            self._open(source)
            return
        folder = source
        indices = sorted(
            folder.glob("*.safetensors.index.json"), key=lambda path: not path.name.startswith("model.")
        )
        listed = _read_index(indices[0]) if indices else {}
        # save_pretrained() leaves the index behind when it replaces shards with a single file.
        stale = (folder / _SINGLE).exists() and not any(
            (folder / shard).exists() for shard in listed.values()
        )
        if indices and not stale:
            self._open_listed(indices[0], listed)
        else:
            self._open(_unlisted_shards(folder))

    def _open(self, paths: list[Path]) -> None:
        for path in paths:
            file = open_safetensors(path)
            for name in file.keys():  # noqa: SIM118
                if self._files.setdefault(name, file) is not file:
                    raise CheckpointError(f"{name}: is in {path} and in another file, and no index chooses")

    def _open_listed(self, index: Path, listed: dict[str, str]) -> None:
        shards = {}
        for shard in sorted(set(listed.values())):
            file = open_safetensors(index.parent / shard)
            shards[shard] = (file, set(file.keys()))
        for name, shard in listed.items():
            self._files[name], names = shards[shard]
            if name not in names:
                raise CheckpointError(f"{name}: is missing from {shard}, where {index.name} puts it")
        for file, names in shards.values():
            self._files.update(dict.fromkeys(names - listed.keys(), file))

    def __getitem__(self, name: str) -> torch.Tensor:
        return aligned(self._files[name].get_tensor(name))

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def type_name(self, name: str) -> str:
        """As safetensors spells it, such as "F8_E4M3"."""
        return str(self._files[name].get_slice(name).get_dtype())

    def drop(self, has_shape: Callable[[Sequence[int]], bool]) -> None:
        """Forgets the tensors of some shapes."""
        self._files = {
            name: file
            for name, file in self._files.items()
            if not has_shape(file.get_slice(name).get_shape())
        }


def _read_index(index: Path) -> dict[str, str]:
    listed = read_json(index).get("weight_map")
    if not isinstance(listed, dict) or not all(isinstance(shard, str) for shard in listed.values()):
        raise CheckpointError(f"{index}: has no weight_map from tensors to files")
    for shard in sorted(set(listed.values())):
        if Path(shard).is_absolute() or ".." in Path(shard).parts:
            raise CheckpointError(f"{index}: names {shard}, which lies outside the folder")
    return listed


def _unlisted_shards(folder: Path) -> list[Path]:
    if (folder / _SINGLE).exists():
        return [folder / _SINGLE]
    paths = set(folder.glob("*.safetensors"))
    if not paths:
        pickles = any(path.suffix in (".bin", ".pt", ".pth") for path in folder.iterdir())
        hint = "; its .bin and .pt files are pickles, which lowmm does not open" if pickles else ""
        raise CheckpointError(f"{folder}: has no .safetensors file{hint}")
    for match in filter(None, (_SHARD.fullmatch(path.name) for path in paths)):
        for number in range(1, int(match[4]) + 1):
            shard = folder / f"{match[1]}{number:0{len(match[2])}}{match[3]}"
            numbered_from_zero = (folder / f"{match[1]}{0:0{len(match[2])}}{match[3]}") in paths
            if shard not in paths and not (numbered_from_zero and number == int(match[4])):
                raise CheckpointError(f"{shard}: is missing")
    return sorted(paths)
