"""What the readers share: a layer's tensors and a config's settings, checked as they are taken."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch

from lowmm._formats import DTYPES, FLOATS, FORMATS
from lowmm._tensor import QuantizedTensor
from lowmm._weight import QuantizedWeight
from lowmm.checkpoints._folder import CheckpointError

E4M3 = (torch.float8_e4m3fn,)
Shape = Sequence[int | None]  # None allows any extent


class ModuleInfo(NamedTuple):
    """The module that a checkpoint's layer becomes in a model."""

    name: str
    classes: tuple[str, ...]  # the names of its class and of that class's bases


class Layer:
    """The tensors whose names start with `prefix`, on the device where they are to be unpacked."""

    def __init__(
        self, tensors: Mapping[str, torch.Tensor], name: str, device: torch.device, module: ModuleInfo | None
    ) -> None:
        self.name = name
        self.module = module
        self.tensors = tensors
        self.device = device
        self.prefix = name + "."
        self.taken: set[str] = set()

    def has(self, part: str) -> bool:
        return self.prefix + part in self.tensors

    def error(self, part: str, rule: str) -> CheckpointError:
        return CheckpointError(f"{self.prefix}{part}: {rule}")

    def take(self, part: str, dtypes: Sequence[torch.dtype], *shapes: Shape) -> torch.Tensor:
        """The tensor, which must have one of the types and one of the shapes."""
        if not self.has(part):
            raise self.error(part, "is missing")
        tensor = self.tensors[self.prefix + part]
        if tensor.dtype not in dtypes:
            raise self.error(
                part, f"has the dtype {tensor.dtype}, but must be {' or '.join(map(str, dtypes))}"
            )
        if not any(_fits(tensor.shape, shape) for shape in shapes):
            wanted = ", ".join("*" if dim is None else str(dim) for dim in shapes[0])
            rule = f"has the shape {list(tensor.shape)}, but the config and the other parts give [{wanted}]"
            raise self.error(part, rule)
        if tensor.numel() == 0:
            raise self.error(part, f"is empty, with the shape {list(tensor.shape)}")
        self.taken.add(self.prefix + part)
        return tensor.to(self.device)

    def scales(self, part: str, dtypes: Sequence[torch.dtype], *shapes: Shape) -> torch.Tensor:
        """As take(), and refuses a scale that is not finite. The result has the first of the shapes."""
        tensor = self.take(part, dtypes, *shapes)
        e8m0 = tensor.dtype == torch.uint8
        if (tensor == 255).any() if e8m0 else not tensor.float().isfinite().all():
            raise self.error(part, "holds a scale that is not finite")
        return tensor.reshape([-1 if dim is None else dim for dim in shapes[0]])

    def one_scale(self, part: str) -> torch.Tensor:
        return self.scales(part, FLOATS, (), (1,), (1, 1)).float()

    def block_scales(self, part: str, format: str, n: int, k: int) -> torch.Tensor:
        spec = FORMATS[format]
        blocks = spec.scale_shape((n, k))
        if spec.scale == "e8m0":
            return self.scales(part, (torch.uint8, torch.float8_e8m0fnu), blocks)
        if spec.scale == "e4m3":
            return self.scales(part, E4M3, blocks)
        others: list[Shape] = [] if spec.block_k else [blocks[:1]] if spec.block_rows else [(1,), ()]
        if spec.block_rows > 1:  # Model-Optimizer keeps the dimensions that it reduced
            others = [(blocks[0], 1, blocks[1], 1)]
        scales = self.scales(part, (*FLOATS, torch.float8_e8m0fnu), blocks, *others)
        return scales if scales.dtype in FLOATS else scales.float()

    def plain(
        self, format: str, data: str, scales: str, global_scale: torch.Tensor | None = None
    ) -> QuantizedTensor:
        """Weights whose elements are already in lowmm's plain layout."""
        spec = FORMATS[format]
        elements = self.take(data, (DTYPES[spec.element],), (None, None))
        n, k = elements.shape[0], elements.shape[1] * (2 if spec.four_bit else 1)
        blocks = self.block_scales(scales, format, n, k)
        return QuantizedTensor(format, (n, k), elements, blocks, global_scale=global_scale)


def _fits(actual: Sequence[int], wanted: Shape) -> bool:
    return len(actual) == len(wanted) and all(
        dim in (None, have) for have, dim in zip(actual, wanted, strict=True)
    )


class Reader:
    """One producer's layout. Its constructor refuses a config that it cannot follow."""

    # A tensor with one of these endings belongs to a quantized layer, which has the name without it.
    MARKS: ClassVar[tuple[str, ...]]

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config

    def read(self, layer: Layer) -> QuantizedWeight:
        raise NotImplementedError


def setting(config: Mapping[str, Any], keys: str, allowed: Sequence[Any] | type, default: Any = None) -> Any:
    """The first non-null value under the space-separated `keys`, checked against `allowed`."""
    key = next((key for key in keys.split() if config.get(key) is not None), keys.split()[0])
    value = default if config.get(key) is None else config[key]
    if isinstance(allowed, type):
        if not isinstance(value, allowed):
            raise CheckpointError(f"{key}: is {value!r}, but must be of the type {allowed.__name__}")
        return value
    for choice in allowed:
        if choice == value or (isinstance(value, str) and str(choice).lower() == value.lower()):
            return choice
    raise CheckpointError(f"{key}: is {value!r}, but lowmm reads only {', '.join(map(repr, allowed))}")
