"""The line at start-up.

vLLM compiles alike layers once, and not at all if its cache has them, so the pass cannot count what it fuses.
The calls of the first forward pass are counted instead.
"""

from collections import Counter

import torch
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.forward_context import get_forward_context, is_forward_context_available
from vllm.logger import init_logger
from vllm.model_executor.layers.quantization.base_config import QuantizeMethodBase

from lowmm import _native

_logger = init_logger("vllm.lowmm")  # a child of vLLM's logger, which has the handler


class Report:
    """Of the layers that were built since the last line."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.waiting = False
        self._engine: object = None
        self._kernels: Counter[str] = Counter()
        self._left: dict[str, list[str]] = {}
        self._loaded: list[list[str]] = []  # for each layer, what it fuses without the compiler
        self._calls = 0  # that a forward pass makes
        self._called: dict[int, list[str]] = {}  # what each call fuses, by the address of its weights
        self._context: object = None

    def watch(self, layer: torch.nn.Module, engine: object, why_unfused: str) -> None:
        """Begins a report at a model's first layer. `engine` tells it from a model that failed to load."""
        if engine is not self._engine:
            self._clear()
            self.waiting, self._engine, self._why_unfused = True, engine, why_unfused
            layer.lowmm_report = torch.nn.Module()
            layer.lowmm_report.quant_method = _AfterLoading()

    def take(self, kernel: str) -> None:
        self._kernels[kernel] += 1

    def leave(self, name: str, reason: str) -> None:
        self._left.setdefault(reason, []).append(name)

    def loaded(self, calls: int = 1, routes: bool = False) -> None:
        if self.waiting:
            self._calls += calls
            self._loaded.append(["routing"] if routes else [])
            if self._why_unfused and len(self._loaded) == self._kernels.total():
                self._write(self._loaded)

    def loaded_all(self) -> None:
        if self.waiting and not self._kernels:
            self._write([])

    def ran(self, weights: torch.Tensor, **fused: bool) -> None:
        if not self.waiting or not is_forward_context_available():
            return
        self._context = self._context or get_forward_context()
        first_pass = get_forward_context() is self._context
        if first_pass:
            self._called[weights.data_ptr()] = [step for step, is_fused in fused.items() if is_fused]
        if not first_pass or len(self._called) == self._calls:  # some layers are not always called
            self._write(list(self._called.values()))

    def _write(self, layers: list[list[str]]) -> None:
        fused, steps = sum(map(bool, layers)), Counter(step for each in layers for step in each)
        line = f"lowmm {_native.version} runs {self._kernels.total()} layers{_listed(self._kernels)}"
        line += f", {fused} of them fused{_listed(steps)}"
        if self._why_unfused and self._kernels:
            line += f"; {self._why_unfused}"
        left = [
            names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "") + f" ({reason})"
            for reason, names in self._left.items()
        ]
        self._clear()
        if get_tensor_model_parallel_rank() == 0:
            _logger.info("%s. Left to vLLM: %s.", line, "; ".join(left) or "none")


def _listed(counts: Counter[str]) -> str:
    return f" ({', '.join(f'{count} {name}' for name, count in sorted(counts.items()))})" if counts else ""


class _AfterLoading(QuantizeMethodBase):
    """The method of an empty module. vLLM calls it after loading, even if lowmm has taken no layer."""

    def create_weights(self, layer: torch.nn.Module, *arguments: object, **options: object) -> None:
        raise NotImplementedError

    def apply(self, layer: torch.nn.Module, *arguments: object, **options: object) -> torch.Tensor:
        raise NotImplementedError

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        report.loaded_all()


report = Report()
