"""From a layer's values to a format, at first and after a change."""

import torch

from lowmm._convert import dequantize, quantize
from lowmm._formats import CONV_RANK, DTYPES, FORMATS
from lowmm._tensor import QuantizedTensor

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_SEED = 0x5DEECE66D  # none that a user may have drawn the weights with
_LEAST_KEPT = 0.98  # of a change, along its own direction


def rounded(
    values: torch.Tensor,
    format: str,
    scale_dtype: torch.dtype | None,
    global_scale: torch.Tensor | None = None,
) -> QuantizedTensor:
    """To nearest, in any format, scaled or not."""
    if not FORMATS[format].scaled:
        return QuantizedTensor(format, values.shape, values.to(DTYPES[format]))
    source = values if values.dim() == CONV_RANK else values.contiguous()
    return quantize(source, format, scale_dtype=scale_dtype, global_scale=global_scale)


def rounded_again(values: torch.Tensor, old: QuantizedTensor) -> QuantizedTensor:
    """Changed values in the format of `old`.

    The old values lie on the format's grid, so rounding to nearest undoes a change of under half a step, and
    most adapters' are. Then each value is rounded up or down at random, which keeps the change on average.
    """
    new = rounded(values, old.format, None if old.scales is None else old.scales.dtype)
    if new.offsets is not None and old.offsets is not None:
        new.offsets = new.offsets.to(old.offsets.dtype)
    if new.scales is None or values.is_meta:
        return new
    generator = torch.Generator(values.device).manual_seed(_SEED)
    each = (
        [(values[i], old[i], new[i]) for i in range(len(values))] if new.ndim == 3 else [(values, old, new)]
    )
    for wanted, before, after in each:
        start = dequantize(before)
        change = wanted - start
        if ((dequantize(after) - start) * change).sum() < _LEAST_KEPT * change.square().sum():
            _round_at_random(wanted, after, generator)
    return new


def _round_at_random(values: torch.Tensor, tensor: QuantizedTensor, generator: torch.Generator) -> None:
    """Rewrites the elements of `tensor`, under its scales."""
    spec, data = FORMATS[tensor.format], tensor.data.view(torch.uint8)
    levels, codes = _levels(spec.element, values.device)

    def value_of(level: float) -> torch.Tensor:
        data.fill_(codes[levels == level][0] * (0x11 if spec.four_bit else 1))
        return dequantize(tensor)

    zero = value_of(0)
    wanted = ((values - zero) / (value_of(1) - zero)).nan_to_num().contiguous()
    above = torch.bucketize(wanted, levels).clamp(1, len(levels) - 1)
    share = (wanted - levels[above - 1]) / (levels[above] - levels[above - 1])
    draws = torch.rand(share.shape, generator=generator, device=share.device)
    chosen = codes[above - (draws >= share).long()]
    if spec.four_bit:
        chosen = torch.nn.functional.pad(chosen, (0, chosen.shape[-1] % 2))
        chosen = chosen[..., 0::2] | chosen[..., 1::2] << 4
    data.copy_(chosen)


def _levels(element: str, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """An element type's finite values in rising order, and their codes."""
    codes = torch.arange(16 if element in ("int4", "e2m1") else 256, device=device).to(torch.uint8)
    if element == "int4":
        levels = (codes ^ 8).float() - 8
    elif element == "e2m1":
        levels = torch.tensor([*_E2M1, *(-float(value) for value in _E2M1)], device=device)
    else:
        levels = codes.view(DTYPES[element]).float()
    is_usable = levels.isfinite() & ((levels != 0) | (codes == 0))
    levels, order = levels[is_usable].sort()
    return levels, codes[is_usable][order]
