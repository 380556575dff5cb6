"""accelerate wraps the `forward` of each module that it offloads or places. A fused step does that wrapper's
work itself, so that offloading changes no result."""

from typing import Any

import torch
from torch import nn

from lowmm._fused._module import has_no_hooks
from lowmm.nn._offloading import offloading_hook


def _hooks(module: nn.Module) -> list[Any]:
    hook = module.__dict__.get("_hf_hook")
    return [] if hook is None else list(getattr(hook, "hooks", [hook]))


def can_bypass(module: nn.Module) -> bool:
    """Whether calling the module does no more than move tensors and run its class's `forward`."""
    if (forward := module.__dict__.get("forward")) is None:
        return has_no_hooks(module)
    if getattr(getattr(forward, "func", None), "__module__", "") == "accelerate.hooks":
        forward = module.__dict__["_old_forward"]
    return (
        getattr(forward, "__func__", None) is type(module).forward
        and has_no_hooks(module)
        and all(
            type(hook).__name__ == "AlignDevicesHook"
            and not hook.io_same_device
            and not (hook.offload and hook.place_submodules)
            for hook in _hooks(module)
        )
    )


def execution_device(module: nn.Module) -> torch.device | None:
    hooks = _hooks(module)
    device = hooks[-1].execution_device if hooks else None
    return None if device is None else torch.device(device)


def parameter_of(module: nn.Module, name: str, device: torch.device | None) -> Any:
    value = getattr(module, name)
    if device is None or not isinstance(value, torch.Tensor):
        return value
    hook = offloading_hook(module.__dict__.get("_hf_hook"))
    return (value if hook is None else hook.weights_map[name]).to(device, value.dtype)
