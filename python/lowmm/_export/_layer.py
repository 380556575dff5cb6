"""One matrix in compressed-tensors' terms: its scheme and its tensors."""

from typing import Any

import torch

from lowmm._formats import FORMATS, Format
from lowmm._tensor import QuantizedTensor
from lowmm._weight import QuantizedWeight

Scheme = dict[str, Any]  # an entry of config_groups, without its targets

_TYPES = {"e4m3": ("float", 8), "e2m1": ("float", 4), "int8": ("int", 8), "int4": ("int", 4)}
_SCALE_DTYPES = {"e8m0": "torch.uint8", "e4m3": "torch.float8_e4m3fn"}
_LAYOUTS = {"mxfp8": "mxfp8-quantized", "mxfp4": "mxfp4-pack-quantized", "nvfp4": "nvfp4-pack-quantized"}


def compressed(weight: QuantizedWeight) -> tuple[Scheme, dict[str, torch.Tensor]]:
    """The scheme of [N, K] weights with scales, and their tensors by the last part of their names.

    Raises ValueError, with a sentence that lacks its subject, if no scheme holds these values.
    """
    tensor, inputs = weight.tensor, FORMATS.get(weight.activations or "")
    if inputs is not None and not inputs.scaled:
        inputs = None
    if weight.order is not None:
        raise ValueError("has act-order, which compressed-tensors no longer has")
    in_bytes = tensor.format in ("int8_tensor", "int8_row") and weight.activations in (
        "int8_tensor",
        "int8_row",
    )
    if tensor.format == "int8_tensor" and not in_bytes:
        tensor = tensor._with_row_scales()  # vLLM reads packed integers only by rows or groups
    spec, k = FORMATS[tensor.format], tensor.shape[1]
    scheme: Scheme = {
        "weights": _arguments(spec, k, "weights") | {"dynamic": False},
        "input_activations": None,
    }

    assert tensor.scales is not None
    tensors = {"weight_scale": tensor.scales if spec.block_rows else tensor.scales.reshape(1)}
    if tensor.global_scale is not None:
        tensors["weight_global_scale"] = _divisor(tensor.global_scale)
    if spec.element in ("e4m3", "e2m1"):
        scheme["format"] = _LAYOUTS.get(spec.name, "float-quantized")
        tensors["weight_packed" if spec.four_bit else "weight"] = tensor.data
    elif in_bytes:
        scheme["format"], tensors["weight"] = "int-quantized", tensor.data
    else:
        scheme["format"] = "pack-quantized"
        tensors |= _packed_integers(tensor)

    if inputs is not None:
        scheme["input_activations"], scales = _inputs(inputs, k, weight.input_scale)
        tensors |= scales
    return scheme, tensors


def _arguments(spec: Format, k: int, role: str) -> dict[str, Any]:
    is_input = role == "activations"
    if spec.element not in _TYPES or (is_input and (spec.offset or spec.block_rows > 1)):
        raise ValueError(f"has {spec.name} {role}, for which compressed-tensors has no scheme")
    kind, bits = _TYPES[spec.element]
    arguments: dict[str, Any] = {"type": kind, "num_bits": bits, "symmetric": not spec.offset}
    if spec.scale in _SCALE_DTYPES:
        arguments["scale_dtype"] = _SCALE_DTYPES[spec.scale]
    if spec.block_rows > 1:
        return arguments | {"strategy": "block", "block_structure": [spec.block_rows, spec.block_k]}
    if not spec.block_k:
        by_rows = "token" if is_input else "channel"
        return arguments | {"strategy": by_rows if spec.block_rows else "tensor"}
    if k % spec.block_k:
        raise ValueError(
            f"has {spec.name} {role} and K = {k}, but compressed-tensors needs whole groups of "
            f"{spec.block_k}; quantize with a group that divides K, or with the layer in skip"
        )
    return arguments | {
        "strategy": "tensor_group" if spec.global_scale else "group",
        "group_size": spec.block_k,
    }


def _inputs(
    spec: Format, k: int, scale: torch.Tensor | None
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    arguments = _arguments(spec, k, "activations")
    if spec.global_scale:
        if scale is None:
            raise ValueError(
                "has nvfp4 activations with no calibrated global scale, which compressed-tensors needs; "
                'quantize with "bf16:nvfp4"'
            )
        return arguments | {"dynamic": "local"}, {"input_global_scale": _divisor(scale)}
    if scale is None:
        return arguments | {"dynamic": True}, {}
    return arguments | {"strategy": "tensor", "group_size": None, "dynamic": False}, {
        "input_scale": scale.reshape(1)
    }


def _divisor(global_scale: torch.Tensor) -> torch.Tensor:
    """A matrix of zeros has the global scale 0, and any divisor."""
    return torch.where(global_scale == 0, 1, global_scale.reciprocal()).reshape(1)


def _packed_integers(tensor: QuantizedTensor) -> dict[str, torch.Tensor]:
    """Codes are unsigned there, so each has its top bit flipped."""
    flips = 0x88 if FORMATS[tensor.format].four_bit else 0x80
    tensors = {
        "weight_packed": _words(tensor.data.view(torch.uint8) ^ flips),
        "weight_shape": torch.tensor(tensor.shape),
    }
    if tensor.offsets is None:
        return tensors
    assert tensor.scales is not None
    scales, offsets = tensor.scales.float(), tensor.offsets.float()
    zeros = (8 - offsets / scales).nan_to_num(8).round().clamp(0, 15)
    if not torch.equal((8 - zeros) * scales, offsets):
        raise ValueError(
            f"has {tensor.format} weights whose offsets are no whole zero points, which compressed-tensors "
            f'needs; quantize with "{tensor.format.replace("z", "")}"'
        )
    codes = torch.nn.functional.pad(zeros.T.to(torch.uint8), (0, len(zeros) % 2))  # packed along N
    return tensors | {"weight_zero_point": _words(codes[:, 0::2] | codes[:, 1::2] << 4).T}


def _words(data: torch.Tensor) -> torch.Tensor:
    padded = torch.nn.functional.pad(data, (0, -data.shape[1] % 4))
    return padded.flatten().view(torch.int32).view(len(data), -1)
