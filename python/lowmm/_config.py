"""LowmmConfig: quantize_model()'s arguments, as a `quantization_config` for transformers and diffusers."""

import enum
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

from torch import nn

from lowmm._model import Conversion
from lowmm._selection import Selection


class _Method(str, enum.Enum):  # diffusers asks for a method's `value`
    LOWMM = "lowmm"


@dataclass
class LowmmConfig:
    """Has `from_pretrained` quantize each layer as it is loaded. The arguments are quantize_model()'s.

    A saved model's config needs no `kernel`, since each of its weights names its own formats.
    """

    quant_method: ClassVar[_Method] = _Method.LOWMM

    kernel: str | None = None
    _: KW_ONLY
    skip: str | Sequence[str] = ()
    conv_kernel: str | None = None
    include_head: bool = False
    include_routers: bool = False
    fuse: bool = True

    def __post_init__(self) -> None:
        names = [self.skip] if isinstance(self.skip, str) else self.skip
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"skip: is {self.skip!r}, but must be names, which config.json can hold")
        self.skip = tuple(names)
        if self.kernel is not None:  # refuses a wrong name before anything is downloaded
            Selection(nn.Module(), self.kernel, (), self.conv_kernel, False, False)

    def conversion_of(self, model: nn.Module) -> Conversion:
        if self.kernel is None:
            raise ValueError(
                'kernel: is None, but the model is not quantized yet; give one, such as "fp8_row"'
            )
        options = (self.conv_kernel, self.include_head, self.include_routers)
        return Conversion(model, self.kernel, self.skip, *options)

    # The rest is what the two libraries ask of a quantization config.

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "LowmmConfig":
        return cls(**{name: value for name, value in settings.items() if name != "quant_method"})

    def to_dict(self) -> dict[str, Any]:
        values = {field: getattr(self, field.name) for field in fields(LowmmConfig)}
        return {"quant_method": "lowmm"} | {
            field.name: list(value) if field.name == "skip" else value
            for field, value in values.items()
            if value != field.default
        }

    to_diff_dict = to_dict

    def to_json_string(self, use_diff: bool = True) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())
