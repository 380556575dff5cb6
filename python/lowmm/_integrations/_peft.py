"""peft's LoRA on quantized experts.

peft finds experts' weights among a module's parameters, and adds the adapter's product to them at each call.
Quantized experts have no such parameters, and add the adapter's term to their results instead.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from torch import nn

from lowmm.nn import QuantizedExperts


def extend(lora: Any) -> None:
    if not hasattr(getattr(lora, "ParamWrapper", None), "get_delta_factors"):  # an older peft
        return
    from peft.tuners.tuners_utils import BaseTuner

    inject, activate = BaseTuner._inject_parameters, lora.ParamWrapper._activate_lora
    get_param = lora.ParamWrapper.get_param

    @functools.wraps(inject)
    def inject_parameters(self: Any, peft_config: Any, model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            for layer in model.modules():
                if isinstance(layer, QuantizedExperts):
                    stack.enter_context(_listing_weights(layer))
            return inject(self, peft_config, model, *args, **kwargs)

    @functools.wraps(activate)
    def activate_lora(self: Any, adapters: list[str]) -> Any:
        layer = self.get_base_layer()
        if isinstance(layer, QuantizedExperts) and self.parameter_name in layer.CHILDREN:
            factors = [self.get_delta_factors(name) for name in adapters if name in self.lora_A]
            return _updating(layer, self.parameter_name, factors)
        return activate(self, adapters)

    @functools.wraps(get_param)
    def adapted_weight(self: Any) -> Any:
        layer = self.get_base_layer()
        if isinstance(layer, QuantizedExperts):
            layer.require_adaptable()
        return get_param(self)

    BaseTuner._inject_parameters = inject_parameters  # type: ignore[method-assign]
    lora.ParamWrapper._activate_lora, lora.ParamWrapper.get_param = activate_lora, adapted_weight


@contextlib.contextmanager
def _listing_weights(layer: QuantizedExperts) -> Iterator[None]:
    def named_parameters(*args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        yield from ((name, getattr(layer, name)) for name in layer.replaced_shapes())
        yield from nn.Module.named_parameters(layer, *args, **kwargs)

    vars(layer)["named_parameters"] = named_parameters
    try:
        yield
    finally:
        del vars(layer)["named_parameters"]


@contextlib.contextmanager
def _updating(layer: QuantizedExperts, name: str, factors: list[Any]) -> Iterator[None]:
    before = layer.updates
    layer.updates = {**(before or {}), name: factors} if factors else before
    try:
        yield
    finally:
        layer.updates = before
