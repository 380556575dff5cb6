"""Loads the compiled library, which registers torch.ops.lowmm, and raises its errors as Python's."""

import ctypes
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def _load() -> ctypes.CDLL:
    # An editable install keeps the sources and the compiled files in different folders.
    for folder in sys.modules["lowmm"].__path__:
        path = Path(folder, "lib/liblowmm_torch.so")
        if path.exists():
            torch.ops.load_library(str(path))
            return ctypes.CDLL(str(path))
    raise ImportError(f"lowmm in {Path(__file__).parent} is not compiled; install it with `pip install .`")


_library = _load()
_library.lowmm_describe.restype = ctypes.c_char_p
_library.lowmm_activations.restype = ctypes.c_char_p
_library.lowmm_why_no_gpu.restype = ctypes.c_char_p
_library.lowmm_recorded_plan.restype = ctypes.c_char_p
_library.lowmm_packed_bytes.restype = ctypes.c_int64

version: str
version, *format_lines = _library.lowmm_describe().decode().splitlines()

# Bits of an operator's flags, beside those of _gemm.flags().
AS_ROWS = 8  # the first operand is a plain tensor, and it and `out` are each taken as one matrix
INTERLEAVED = 16  # for linear and moe
AS_BF16 = 32  # for conv3d
RESULT_TYPES = {torch.float32: 0, torch.bfloat16: 64, torch.float16: 128}  # for linear
_ACTIVATION_SHIFT = 8

# For each activation, its bits of linear's flags, and the rows of weights that make one output.
ACTIVATIONS: dict[str, tuple[int, int]] = {
    name: (kind << _ACTIVATION_SHIFT, 2 if gated == "1" else 1)
    for kind, (name, gated) in enumerate(map(str.split, _library.lowmm_activations().decode().splitlines()))
}

_ERROR = re.compile(r"lowmm (TypeError|ValueError|RuntimeError|OutOfMemoryError): (.*)")
# torch's own check of an option against the schema. Repeating it here would cost host time at each call.
_WRONG_TYPE = re.compile(r"Expected a value of type '(\w+)' for argument '(\w+)'.*\n.*\nValue: (.*)")
_ERROR_TYPES = {
    error.__name__: error for error in (TypeError, ValueError, RuntimeError, torch.OutOfMemoryError)
}


def call(operator: Any, *arguments: object) -> Any:
    try:
        return operator(*arguments)
    except RuntimeError as error:
        if match := _ERROR.search(str(error)):
            raise _ERROR_TYPES[match[1]](match[2]) from None
        if match := _WRONG_TYPE.search(str(error)):
            raise TypeError(f"{match[2]}: is {match[3]}, which does not fit the type {match[1]}") from None
        raise


def why_unavailable(device: torch.device | str) -> str:
    """Why lowmm cannot compute on the device, or "" if it can."""
    device = torch.device(device)
    if device.type == "cuda":
        return str(_library.lowmm_why_no_gpu(device.index or 0).decode())
    return "" if device.type == "cpu" else "lowmm runs on the CPU and on CUDA devices"


def with_plan(function: Callable[[], Any]) -> tuple[Any, str]:
    """The function's result, and the text of the last plan that it ran."""
    _library.lowmm_record_plans()
    try:
        result = function()
    finally:
        plan = _library.lowmm_recorded_plan().decode()
    return result, plan


def _trace_writer(*arguments: object) -> None:
    """The fake and meta kernel of an operator that returns nothing."""
    values = [value for entry in arguments for value in (entry if isinstance(entry, list) else [entry])]
    devices = {str(value.device) for value in values if isinstance(value, torch.Tensor)}
    if len(devices) > 1:
        raise ValueError(
            f"the arguments are on {' and '.join(sorted(devices))}, but a call runs on one device"
        )


def _trace_pack(weights: list[torch.Tensor], layout: str, out_layout: str) -> torch.Tensor:
    return weights[0].new_empty(_library.lowmm_packed_bytes(out_layout.encode()), dtype=torch.uint8)


def _trace_linear(
    x: torch.Tensor, w: torch.Tensor, layout: str, flags: int, *options: object
) -> torch.Tensor:
    _trace_writer(x, w, *options)
    n = int(layout.split()[-2]) if " packed " in layout else w.shape[0]
    _, rows_per_output = list(ACTIVATIONS.values())[flags >> _ACTIVATION_SHIFT]
    dtype = next(dtype for dtype, bits in RESULT_TYPES.items() if flags & sum(RESULT_TYPES.values()) == bits)
    return x.new_empty((*x.shape[:-1], n // rows_per_output), dtype=dtype)


_registrations = torch.library.Library("lowmm", "FRAGMENT")


def _operator(name: str, trace: Any = _trace_writer) -> Any:
    torch.library.register_fake(f"lowmm::{name}", trace, lib=_registrations)
    _registrations.impl(
        name, torch.library.fallthrough_kernel, "Autograd"
    )  # _gradient.py refuses derivatives
    return getattr(torch.ops.lowmm, name).default


quantize = _operator("quantize")
quantize_transposed = _operator("quantize_transposed")
dequantize = _operator("dequantize")
dequantize_rows = _operator("dequantize_rows")
pack = _operator("pack", _trace_pack)
unpack = _operator("unpack")
gemm = _operator("gemm")
linear = _operator("linear", _trace_linear)
linear_out = _operator("linear_out")
linear_general = _operator("linear_general")
rms_norm = _operator("rms_norm")
grouped_gemm = _operator("grouped_gemm")
gemm_list = _operator("gemm_list")
route = _operator("route")
moe = _operator("moe")
conv3d = _operator("conv3d")
conv3d_prepare = _operator("conv3d_prepare")
conv3d_phase_filter = _operator("conv3d_phase_filter")
conv3d_interleave = _operator("conv3d_interleave")
