"""Checkpoints in other tools' layouts, written here from random codes with plain integer arithmetic.

Each writer takes N and K, and returns a layer's tensors and the FP64 values that they stand for.
"""

import json
from functools import partial

import ml_dtypes
import safetensors.torch
import torch
from oracle import as_numbers

E4M3 = torch.float8_e4m3fn


def words(codes, bits=4, places=None):
    """int32 words along the last dimension; field i holds element places[i] of its run."""
    count = 32 // bits
    runs = torch.nn.functional.pad(codes.long(), (0, -codes.shape[-1] % count)).unflatten(-1, (-1, count))
    return sum(runs[..., place] << (bits * i) for i, place in enumerate(places or range(count))).int()


def random_scales(*shape, around=0.005):
    return around * (0.5 + torch.rand(shape))


def integers(n, k, group, bits, zeros, act_order):
    groups = torch.arange(k) // (k if group == -1 else group)
    if act_order:  # layers that read the same input sort it alike
        groups = groups[torch.randperm(k, generator=torch.Generator().manual_seed(act_order))]
    count = int(groups.max()) + 1
    codes = torch.randint(2**bits, (n, k))
    points = torch.randint(2**bits, (n, count)) if zeros else torch.full((n, count), 2 ** (bits - 1))
    scales = random_scales(n, count, around=0.08 / 2**bits).half()
    return codes, points, scales, groups.int(), (codes - points[:, groups]) * scales.double()[:, groups]


def gptq(n, k, group=32, bits=4, zeros=False, act_order=0, version=1):
    codes, points, scales, groups, values = integers(n, k, group, bits, zeros, act_order)
    ones = words(torch.ones_like(points.T), bits) if version == 1 else 0
    tensors = {"qweight": words(codes, bits).T, "qzeros": words(points.T, bits) - ones}
    return tensors | {"scales": scales.T, "g_idx": groups}, values


def awq(n, k):
    codes, points, scales, _, values = integers(n, k, 64, 4, True, 0)
    places = (0, 2, 4, 6, 1, 3, 5, 7)
    return {
        "qweight": words(codes.T, 4, places),
        "qzeros": words(points.T, 4, places),
        "scales": scales.T,
    }, values


def pack_quantized(n, k, group=128, bits=4, zeros=False, act_order=0, packed=True):
    codes, points, scales, groups, values = integers(n, k, group, bits, zeros, act_order)
    tensors = {"weight_packed": words(codes, bits), "weight_shape": torch.tensor([n, k])}
    tensors = tensors if packed else {"weight": (codes - 2 ** (bits - 1)).char()}
    tensors |= {"weight_zero_point": words(points.T).T} if zeros else {}
    return tensors | {"weight_scale": scales} | ({"weight_g_idx": groups} if act_order else {}), values


def fp8(n, k, block=None, scale="weight_scale", shape=None, static=False):
    rows, columns = block or (n, k)
    weight = torch.randn(n, k).to(E4M3)
    scales = random_scales(-(-n // rows), -(-k // (columns or k)), around=0.02).bfloat16()
    spread = scales.double()[torch.arange(n) // rows][:, torch.arange(k) // (columns or k)]
    tensors = {"weight": weight, scale: scales if shape is None else scales.view(shape)}
    return tensors | ({"input_scale": torch.tensor(0.02)} if static else {}), weight.double() * spread


def e2m1(*shape):
    codes = torch.randint(16, shape, dtype=torch.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4, as_numbers(codes, ml_dtypes.float4_e2m1fn)


def e8m0(*shape):
    exponents = torch.randint(-8, -5, shape)
    return (exponents + 127).byte(), (2.0 ** exponents.double()).repeat_interleave(32, -1)


def mx(n, k, bits):
    scales, spread = e8m0(n, k // 32)
    if bits == 8:
        weight = torch.randn(n, k).to(E4M3)
        return {"weight": weight, "weight_scale": scales}, weight.double() * spread
    data, elements = e2m1(n, k)
    return {"weight_packed": data, "weight_scale": scales}, elements * spread


def nvfp4(n, k, divisors):
    data, elements = e2m1(n, k)
    scales, unit = random_scales(n, k // 16, around=100).to(E4M3), random_scales(1, around=1e-4)
    tensors = {"weight": data, "weight_scale_2": unit[0], "input_scale": torch.tensor(0.004)}
    if divisors:
        tensors = {
            "weight_packed": data,
            "weight_global_scale": 1 / unit,
            "input_global_scale": torch.tensor([250.0]),
        }
    return tensors | {"weight_scale": scales}, elements * scales.double().repeat_interleave(16, -1) * unit


def gptq_config(**settings):
    return {
        "quant_method": "gptq",
        "bits": 4,
        "group_size": 32,
        "meta": {"quantizer": ["gptqmodel:2.0.0"]},
    } | settings


def scheme(kind, bits, strategy, group=None, **settings):
    return {"type": kind, "num_bits": bits, "strategy": strategy, "group_size": group, **settings}


def compressed(format, weights, activations=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"group_0": group}}


def modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": algorithm}


# Each layout's writer, its config, and the kernel that a BF16 model then takes.
LAYOUTS = {
    "gptq_v1": (gptq, gptq_config(), "bf16:int4_g32"),
    "gptq_v1_zeros": (
        partial(gptq, zeros=True, group=96),
        gptq_config(sym=False, group_size=96),
        "bf16:int4z_g32",
    ),
    "gptq_v2_rows": (
        partial(gptq, zeros=True, version=2, group=-1),
        gptq_config(sym=False, checkpoint_format="gptq_v2", group_size=-1),
        "bf16:int4z_row",
    ),
    "gptq_act_order": (partial(gptq, act_order=1), gptq_config(desc_act=True), "bf16:int4_g32"),
    "gptq_int8": (partial(gptq, bits=8, group=-1), gptq_config(bits=8, group_size=-1), "bf16:int8_row"),
    "awq": (awq, {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"}, "bf16:int4z_g64"),
    "ct_int4": (
        pack_quantized,
        compressed("pack-quantized", scheme("int", 4, "group", 128)),
        "bf16:int4_g128",
    ),
    "ct_int4_zeros_act_order": (
        partial(pack_quantized, group=32, zeros=True, act_order=1),
        compressed("pack-quantized", scheme("int", 4, "group", 32, symmetric=False, actorder="group")),
        "bf16:int4z_g32",
    ),
    "ct_int4_in_bytes": (
        partial(pack_quantized, packed=False),
        compressed(
            "int-quantized", scheme("int", 4, "group", 128), scheme("float", 8, "token", dynamic=True)
        ),
        "fp8_row:int4_g128",
    ),
    "ct_int8": (
        partial(pack_quantized, bits=8, group=-1, packed=False),
        compressed("int-quantized", scheme("int", 8, "channel"), scheme("int", 8, "token", dynamic=True)),
        "int8_row",
    ),
    "ct_int8_packed": (
        partial(pack_quantized, bits=8, group=-1),
        compressed("pack-quantized", scheme("int", 8, "channel")),
        "bf16:int8_row",
    ),
    "ct_int8_groups": (
        partial(pack_quantized, bits=8, group=128),
        compressed("pack-quantized", scheme("int", 8, "group", 128)),
        "bf16:int8_g128",
    ),
    "gptq_int8_act_order": (
        partial(gptq, bits=8, act_order=1),
        gptq_config(bits=8, desc_act=True),
        "bf16:int8_g32",
    ),
    "ct_fp8_static": (
        partial(fp8, shape=[1], static=True),
        compressed("float-quantized", scheme("float", 8, "tensor"), scheme("float", 8, "tensor")),
        "fp8_tensor",
    ),
    "ct_fp8_block": (
        partial(fp8, block=(128, 128)),
        compressed(
            "float-quantized",
            scheme("float", 8, "block", block_structure=[128, 128]),
            scheme("float", 8, "group", 128, dynamic=True),
        ),
        "fp8_group:fp8_block",
    ),
    "ct_nvfp4": (
        partial(nvfp4, divisors=True),
        compressed("nvfp4-pack-quantized", *[scheme("float", 4, "tensor_group", 16)] * 2),
        "nvfp4",
    ),
    "ct_mxfp4": (
        partial(mx, bits=4),
        compressed("mxfp4-pack-quantized", scheme("float", 4, "group", 32)),
        "bf16:mxfp4",
    ),
    "ct_mxfp8": (
        partial(mx, bits=8),
        compressed("mxfp8-quantized", scheme("float", 8, "group", 32)),
        "bf16:mxfp8",
    ),
    "block_fp8": (
        partial(fp8, block=(128, 128), scale="weight_scale_inv"),
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        "fp8_group:fp8_block",
    ),
    "modelopt_fp8": (partial(fp8, shape=[], static=True), modelopt("FP8"), "fp8_tensor"),
    "modelopt_fp8_rows": (
        partial(fp8, block=(1, None), shape=[-1]),
        modelopt("FP8_PER_CHANNEL_PER_TOKEN"),
        "fp8_row",
    ),
    "modelopt_nvfp4": (partial(nvfp4, divisors=False), modelopt("NVFP4"), "nvfp4"),
}


def save(folder, tensors, config):
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(
        {name: t.contiguous() for name, t in tensors.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def misalign(path):
    """Ends a safetensors file's header at an odd offset, as writers that do not pad it may."""
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    path.write_bytes((end - 7).to_bytes(8, "little") + content[8:end] + b" " + content[end:])


def one_layer(folder, tensors, settings):
    return save(
        folder, {f"layer.{name}": t for name, t in tensors.items()}, {"quantization_config": settings}
    )
