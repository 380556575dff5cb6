"""The names that a model's weights have in its checkpoints, by transformers' own conversion rules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from lowmm.nn._kinds import kind_for


@dataclass(frozen=True)
class Piece:
    """A checkpoint's linear layer, as rows of a parameter in the kernels' order of dimensions."""

    name: str
    parameter: str
    expert: int | None
    first_row: int
    rows: int


def in_checkpoint(model: Any, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    from transformers.core_model_loading import revert_weight_conversion

    reverted: dict[str, torch.Tensor] = revert_weight_conversion(model, state)
    return reverted


def stacked_name(model: Any, key: str) -> str:
    """The name under which a parameter of unquantized experts stays whole.

    Were they stored one by one, transformers would take them for quantized ones, and leave them random.
    """
    name, *others = in_checkpoint(model, {key: model.get_parameter(key)})
    if not others:
        return name
    return f"{name[: name.rindex('experts.')]}experts.{key.rpartition('.')[2]}"


def pieces_of(model: Any, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[Piece]:
    """Where these parameters go. Raises ValueError for one that does not become whole linear layers.

    The rules run on a stand-in for each parameter. It has two columns: the parameter's number, and the row's.
    """
    keys, stand_ins = list(shapes), {}
    for number, key in enumerate(keys):
        rows = torch.arange(torch.Size(shapes[key][:-1]).numel(), device="cpu").view(shapes[key][:-1])
        layer = model.get_submodule(key.rpartition(".")[0])
        stand_ins[key] = kind_for(layer).oriented(
            layer, torch.stack([torch.full_like(rows, ~number), rows], -1)
        )

    for name, part in in_checkpoint(model, stand_ins).items():
        key = keys[~int(part.min())]
        n, first = shapes[key][-2], int(part.flatten()[1])
        rows = torch.arange(first, first + len(part), device="cpu")
        is_run = part.equal(torch.stack([torch.full_like(rows, part.min().item()), rows], -1))
        is_expert = len(shapes[key]) == 3
        if not (is_run and name.endswith(".weight") and (is_expert or len(part) == n)):
            raise ValueError(
                f"{key}: lies in this model's checkpoints as {name}, but compressed-tensors holds only "
                "whole linear layers, and experts one by one; quantize with it in skip"
            )
        yield Piece(
            name.removesuffix(".weight"), key, first // n if is_expert else None, first % n, len(part)
        )
