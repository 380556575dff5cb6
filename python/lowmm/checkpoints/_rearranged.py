"""Linear layers whose rows transformers joins, splits or permutes on loading.

transformers' own converter is run on the numbers of the rows, which then pick the quantized rows.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from lowmm._join_layers import cat_weights
from lowmm._tensor import QuantizedTensor
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._integers import in_one_format

_COLUMNS = 6  # of the stand-ins: enough to show that a converter divides or moves columns


class Rearranged:
    """One use of a WeightConverter.

    Attributes:
        sources: each layer in the checkpoint, and the converter's pattern that it matches.
    """

    def __init__(self, first_target: str, converter: Any, config: Any) -> None:
        self._first_target, self._converter, self._config = first_target, converter, config
        self.sources: list[tuple[str, str]] = []

    @staticmethod
    def targets(first_target: str, converter: Any) -> list[str]:
        before, _, after = first_target.partition(converter.target_patterns[0])
        return [before + pattern + after for pattern in converter.target_patterns]

    def weight_of(self, layer: str, read: Callable[[str], QuantizedWeight]) -> QuantizedWeight:
        first = self.sources[0][0]
        if {pattern for _, pattern in self.sources} != set(self._converter.source_patterns):
            raise CheckpointError(f"{first}: is joined with a layer that is missing or is not quantized")
        sources = sorted(self.sources, key=lambda source: self._converter.source_patterns.index(source[1]))
        weights = [read(name) for name, _ in sources]
        tensors = in_one_format([weight.tensor for weight in weights])
        weights = [replace(weight, tensor=tensor) for weight, tensor in zip(weights, tensors, strict=True)]
        try:
            joined = weights[0] if len(weights) == 1 else cat_weights(weights)
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"{first}: cannot be joined as transformers joins it: {error}") from None

        numbers = torch.arange(joined.tensor.shape[0] * _COLUMNS, device="cpu").view(-1, _COLUMNS)
        converter = copy.deepcopy(self._converter)
        for (name, pattern), own in zip(sources, numbers.split([t.shape[0] for t in tensors]), strict=True):
            converter.add_tensor(self._first_target, name + ".weight", pattern, own)
        picked = converter.convert(self._first_target, config=self._config)[layer + ".weight"]
        picked = picked[0] if isinstance(picked, list) else picked
        rows = picked[:, 0] // _COLUMNS
        if not torch.equal(picked, numbers[rows]):
            raise CheckpointError(f"{first}: has its columns rearranged by transformers")
        return replace(joined, tensor=_rows_of(joined.tensor, rows))


def _rows_of(tensor: QuantizedTensor, rows: torch.Tensor) -> QuantizedTensor:
    if (rows.diff() == 1).all():
        return tensor.narrow(0, int(rows[0]), len(rows))
    tensor, rows = tensor._with_row_scales(), rows.to(tensor.device)
    parts = [part[rows] if part.dim() == 2 else part for part in tensor._parts()]
    return QuantizedTensor._of(tensor.format, (len(rows), tensor.shape[1]), parts)
