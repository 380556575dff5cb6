"""One small call of every operator, for tests of what they all share."""

import torch

import lowmm


def tensors(device):
    """The tensors that CALLS read, by name."""
    shapes = {"x": (4, 64), "w": (6, 64), "bias": (6,), "experts": (2, 64, 64), "expert_bias": (2, 64)}
    shapes |= {"gain": (64,), "residual": (4, 3), "update": (4, 64)}
    shapes |= {"shares": (4, 2), "video": (1, 4, 3, 4, 4), "filter": (6, 4, 2, 2, 2)}
    values = {name: torch.randn(shape, device=device) for name, shape in shapes.items()}
    values |= {"scale": torch.tensor(0.05, device=device), "sizes": torch.tensor([1, 2], device=device)}
    values["ids"] = torch.tensor([[0, 1], [1, 0], [1, -1], [0, 1]], dtype=torch.int32, device=device)
    return values | {"scatter": torch.tensor([3, 1, 0, 2], device=device)}


def moe(t, **options):
    biases = {"gate_up_bias": t["expert_bias"], "down_bias": t["expert_bias"]}
    return lowmm.moe(t["x"], t["ids"], t["shares"], t["experts"], t["experts"][..., :32], **biases, **options)


def norm(t):
    return lowmm.RmsNorm(t["gain"], 1e-5)


def linear(t, **options):
    steps = {"norm": norm(t), "act": "silu_mul", "residual": t["residual"]}
    return lowmm.linear(t["x"], t["w"], t["bias"], **steps, **options)


# The operators that take `out` and `accumulate`.
ACCUMULATORS = {
    "gemm": lambda t, **options: lowmm.gemm(t["x"], t["w"], t["bias"], **options),
    "batched gemm": lambda t, **options: lowmm.gemm(t["x"].view(2, 2, 64), t["experts"].mT, **options),
    "grouped_gemm": lambda t, **options: lowmm.grouped_gemm(
        t["x"], t["experts"], t["expert_bias"], m_sizes=t["sizes"], **options
    ),
    "moe": moe,
    "moe from logits": lambda t, **options: lowmm.moe(
        t["x"],
        t["shares"],
        lowmm.Routing(1),
        t["experts"],
        t["experts"][..., :32],
        residual=t["update"],
        **options,
    ),
    "conv3d": lambda t, **options: lowmm.conv3d(t["video"], t["filter"], t["bias"], **options),
}

# All that take `out`.
WRITERS = ACCUMULATORS | {
    "linear": linear,
    "rms_norm": lambda t, **options: lowmm.rms_norm(t["x"], norm(t), residual=t["update"], **options),
}

CALLS = WRITERS | {
    "input_scale": lambda t: linear(t, activations="fp8_tensor", input_scale=t["scale"]),
    "quantizing rms_norm": lambda t: lowmm.dequantize(
        lowmm.rms_norm(t["x"].view(2, 2, 64), norm(t), "fp8_tensor", input_scale=t["scale"])
    ),
    "dequantize_rows": lambda t: lowmm.dequantize_rows(lowmm.quantize(t["w"], "mxfp4"), t["scatter"]),
    "route": lambda t: lowmm.route(t["x"], lowmm.Routing(3))[1],
    "gemm of a list": lambda t: lowmm.grouped_gemm([t["x"]], [t["w"]], [t["bias"]])[0],
    "scatter": lambda t: lowmm.grouped_gemm(
        t["x"], t["experts"], m_sizes=t["sizes"], scatter=t["scatter"], out=torch.zeros_like(t["x"])
    ),
    "fp4 conv3d": lambda t: lowmm.conv3d(t["video"], t["filter"], fp4_block_size=16, act_amax=t["scale"]),
    "conv3d_prepare": lambda t: lowmm.dequantize(
        lowmm.conv3d_prepare(t["video"], "fp8_tensor", norm=lowmm.ChannelNorm(), input_scale=t["scale"])
    ),
    "conv3d_interleave": lambda t: lowmm.conv3d_interleave(t["video"], t["video"].shape[2:], 1),
    "quantize": lambda t: lowmm.gemm(lowmm.quantize(t["x"], "mxfp8"), lowmm.quantize(t["w"], "mxfp4")),
    "scale": lambda t: lowmm.dequantize(lowmm.quantize(t["x"], "int8_tensor", scale=t["scale"])),
    "scale_ub": lambda t: lowmm.dequantize(lowmm.quantize(t["x"], "fp8_row", scale_ub=t["scale"])),
    "global_scale": lambda t: lowmm.dequantize(lowmm.quantize(t["x"], "nvfp4", global_scale=t["scale"])),
    "volume": lambda t: lowmm.dequantize(lowmm.quantize(t["video"], "fp8_tensor")),
    "pack": lambda t: lowmm.gemm(t["x"], lowmm.pack(t["w"], "fp32").to(t["x"].device)),
    "unpack": lambda t: lowmm.dequantize(lowmm.pack(lowmm.quantize(t["w"], "int4z_g32"), "bf16").unpack()),
    "cat": lambda t: lowmm.dequantize(lowmm.cat([lowmm.quantize(t[name], "fp8_tensor") for name in "xw"])),
    "stack": lambda t: lowmm.dequantize(
        lowmm.stack([lowmm.quantize(t["x"], "mxfp4")])[0].clone().chunk(2)[1]
    ),
    "parts": lambda t: lowmm.dequantize(
        lowmm.QuantizedTensor(
            "int4z_row", (6, 4), t["ids"].new_ones(6, 2).byte(), t["bias"], offsets=t["w"][:, 0]
        )
    ),
}


def names_read(call, values):
    """The names of the tensors that a call reads."""
    names = set()

    class Recorder(dict):
        def __getitem__(self, name):
            names.add(name)
            return super().__getitem__(name)

    call(Recorder(values))
    return sorted(names)
