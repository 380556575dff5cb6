"""Makes lowmm known to transformers, diffusers and peft.

Importing one of them takes seconds, so each part is imported only with the module that it extends.
"""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

# By the library's module: ours, and the function in it that takes the library's.
_EXTENSIONS = {
    "transformers.quantizers.auto": ("_transformers", "register"),
    "diffusers.quantizers.auto": ("_diffusers", "register"),
    "diffusers.hooks.group_offloading": ("_group_offloading", "extend"),
    "peft.tuners.lora.layer": ("_peft", "extend"),
}


def _extend(module: ModuleType) -> None:
    ours, function = _EXTENSIONS[module.__name__]
    getattr(importlib.import_module(f"{__name__}.{ours}"), function)(module)


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _extend(module)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in _EXTENSIONS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in _EXTENSIONS:
        if name in sys.modules:
            _extend(sys.modules[name])
