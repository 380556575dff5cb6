"""The line at start-up.

vLLM compiles alike layers once, and not at all if its cache has them, so the pass cannot count what it fuses.
The calls of the first forward pass are counted instead.
"""

from collections import Counter
from collections.abc import Iterable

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
        self.calls = 0  # that a forward pass makes
        self._kernels: Counter[str] = Counter()
        self._left: dict[str, list[str]] = {}
        self._steps: dict[int, list[str]] = {}  # what each call fuses, by the address of its weights
        self._routed = 0
        self._engine: object = None
        self._context: object = None

    def watch(self, layer: torch.nn.Module, engine: object, why_unfused: str) -> None:
        """Has vLLM say when it has loaded the layer's model. `engine` tells it from one that failed."""
        if engine is not self._engine:
            self._clear()
            self.waiting, self._engine, self._why_unfused = True, engine, why_unfused
            layer.lowmm_report = torch.nn.Module()
            layer.lowmm_report.quant_method = _AfterLoading()

    def take(self, kernel: str, routes: bool = False) -> None:
        self._kernels[kernel] += 1
        self._routed += routes
        self.calls += 1

    def leave(self, name: str, reason: str) -> None:
        self._left.setdefault(reason, []).append(name)

    def loaded(self) -> None:
        if self.waiting and (self._why_unfused or not self._kernels):
            self._write()

    def ran(self, weights: torch.Tensor, steps: Iterable[str] = ()) -> None:
        if not self.waiting or not is_forward_context_available():
            return
        self._context = self._context or get_forward_context()
        if get_forward_context() is not self._context:  # the second pass: some layers are not always called
            self._write()
            return
        self._steps.setdefault(weights.data_ptr(), list(steps))
        if len(self._steps) == self.calls:
            self._write()

    def _write(self) -> None:
        steps = Counter(step for each in self._steps.values() for step in each) + Counter(
            routing=self._routed
        )
        fused = sum(map(bool, self._steps.values())) + self._routed
        line = f"lowmm {_native.version} runs {self._kernels.total()} layers{_listed(self._kernels)}"
        line += f", {fused} of them fused{_listed(steps)}"
        if self._why_unfused and self._kernels:
            line += f", as {self._why_unfused}"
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
    """The method of an empty module. vLLM calls it along with those of all layers."""

    def create_weights(self, layer: torch.nn.Module, *arguments: object, **options: object) -> None:
        raise NotImplementedError

    def apply(self, layer: torch.nn.Module, *arguments: object, **options: object) -> torch.Tensor:
        raise NotImplementedError

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        report.loaded()


report = Report()
