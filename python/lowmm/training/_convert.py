"""convert: makes a model's layers train in FP8, in place."""

from torch import nn

from lowmm import _checks
from lowmm._report import Report
from lowmm._selection import Selection, Skip
from lowmm.nn._experts import QuantizedExperts
from lowmm.nn._kinds import kind_for
from lowmm.nn._linear import QuantizedLinear
from lowmm.training._gemms import RECIPES
from lowmm.training._layers import Fp8Experts, Fp8Layer, Fp8Linear

_MIXINS: dict[type, type[Fp8Layer]] = {QuantizedLinear: Fp8Linear, QuantizedExperts: Fp8Experts}


def convert(
    model: nn.Module, recipe: str, *, skip: Skip = (), include_head: bool = False, fast_accum: bool = False
) -> Report:
    """Makes the forward pass, dgrad and wgrad of the model's linear layers and experts run in FP8.

    The parameters and the state dict stay as they are. Call it before DDP, fully_shard() or torch.compile().

    Args:
        recipe: "fp8_tensor", "fp8_row" or "fp8_group:fp8_block".
        skip, include_head: as for quantize_model().
        fast_accum: as for gemm(), in the forward pass only. Block scales have no use for it.
    """
    _checks.model(model)
    if not isinstance(recipe, str) or recipe not in RECIPES:
        raise ValueError(f"recipe: is {recipe!r}, but must be one of {', '.join(RECIPES)}")
    for name, parameter in model.named_parameters():
        if type(parameter).__name__ == "DTensor":
            raise ValueError(f"model: has {name} sharded already; call convert() before fully_shard()")
    selection = Selection(model, recipe, skip, None, include_head, include_routers=False)
    report = selection.report
    for name in selection.chosen:
        layer = selection.modules[name]
        kind = kind_for(layer)
        if kind in _MIXINS and (base := kind.base_class(layer)):
            _MIXINS[kind].install(layer, base, recipe, bool(fast_accum))
            report.converted[name] = recipe
            report.bytes_before += sum(layer.get_parameter(own).nbytes for own in kind.parameters_of(layer))
        else:
            report.skipped[name] = "convolutions do not train in FP8"
    report.bytes_after = report.bytes_before
    return report


def revert(model: nn.Module) -> nn.Module:
    """Undoes convert(), in place. The parameters stay as they are."""
    _checks.model(model)
    for layer in model.modules():
        if isinstance(layer, Fp8Layer):
            layer._revert_fp8()
    return model
