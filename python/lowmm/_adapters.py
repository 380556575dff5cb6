"""Tells a base model's layers from those that adapters have added, without importing peft."""

from dataclasses import dataclass

from torch import nn

# The children under which peft's models and layers keep what they wrap. Their other children are adapters.
_WRAPPED = ("base_model", "model", "lora_model", "base_layer", "original_module")
# Attributes of the wrappers that edit their base layer's weight: LoRA on parameters (experts), and PaCA.
_WEIGHT_EDITORS = ("parameter_name", "paca_delta")
_DIFFUSERS_ADAPTERS = ("IPAdapter", "LoRALinearLayer", "LoRAConv2dLayer")


@dataclass(frozen=True)
class Role:
    base_name: str = ""  # the module's name in the model as it was before peft wrapped it
    why_kept: str = ""  # why an adapter needs the module unquantized, if one does


def roles_of(modules: dict[str, nn.Module]) -> dict[str, Role]:
    """The role of each entry of `named_modules()`, which lists parents before their children."""
    roles: dict[str, Role] = {}
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        role = _child_role(modules[parent], roles[parent], child) if name else Role()
        roles[name] = Role(role.base_name, "part of an adapter") if _is_diffusers_adapter(module) else role
    return roles


def _child_role(parent: nn.Module, role: Role, child: str) -> Role:
    name = f"{role.base_name}.{child}".removeprefix(".")
    if not any(kind.__module__.startswith("peft.") for kind in type(parent).__mro__):
        return Role(name, role.why_kept)
    if child not in _WRAPPED:
        return Role(name, "part of an adapter")
    if any(mark in vars(parent) or mark in parent._modules for mark in _WEIGHT_EDITORS):
        return Role(role.base_name, "an adapter changes its weight at each call")
    return role


def _is_diffusers_adapter(module: nn.Module) -> bool:
    kind = type(module)
    return kind.__module__.startswith("diffusers.") and any(
        part in kind.__name__ for part in _DIFFUSERS_ADAPTERS
    )
