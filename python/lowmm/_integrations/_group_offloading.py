"""diffusers' offloading of single layers, which must each own their bytes."""

import functools
from typing import Any

from torch import nn

from lowmm.nn import StoredWeight


def extend(offloading: Any) -> None:
    original = getattr(offloading, "_apply_group_offloading_leaf_level", None)
    if original is None:  # importing another release of diffusers must not fail
        return

    @functools.wraps(original)
    def apply(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        for stored in [each for each in module.modules() if isinstance(each, StoredWeight)]:
            stored.separate()
        return original(module, *args, **kwargs)

    offloading._apply_group_offloading_leaf_level = apply
