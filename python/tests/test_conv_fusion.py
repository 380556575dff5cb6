"""The passes around a convolution, and its residual, against torch in FP64."""

import pytest
import torch
from oracle import error, same_bits
from torch.nn import functional as F

import lowmm
from lowmm import ChannelNorm, conv3d, conv3d_interleave, conv3d_phase_filter, conv3d_prepare

LAST = torch.channels_last_3d
ERRORS = {"fp32": 2e-6, "fp16": 4e-4, "bf16": 3e-3, "fp8_tensor": 4e-2}


def normalized(x, norm):
    if norm is None:
        return x
    weight, bias = (None if part is None else part.double() for part in (norm.weight, norm.bias))
    if norm.groups is not None:
        return F.group_norm(x.contiguous(), norm.groups, weight, bias, norm.eps)
    y = F.rms_norm(x.movedim(1, -1), x.shape[1:2], weight, norm.eps)
    return (y if bias is None else y + bias).movedim(-1, 1)


# Channels that fill no vector, part of a team, a whole team, and several turns of one.
@pytest.mark.parametrize(("channels", "groups"), [(6, 3), (96, 32), (256, 32), (1048, 1), (2080, 4)])
@pytest.mark.parametrize("kind", ["none", "rms", "group"])
def test_prepare(device, channels, groups, kind):
    parts = [torch.randn(channels, device=device).to(dtype) for dtype in (torch.bfloat16, torch.float32)]
    norm = None if kind == "none" else ChannelNorm(*parts, 1e-3, groups if kind == "group" else None)
    whole = 3 * torch.randn(2, channels, 3, 5, 8, device=device) + 1
    none = ((0, 0),) * 3
    for x, format, act, padding in [
        (whole.to(torch.bfloat16, memory_format=LAST), "bf16", "silu", none),
        (
            whole.to(torch.float16, memory_format=LAST)[..., 1:],
            "fp8_tensor",
            "silu",
            ((2, 0), (1, 1), (0, 1)),
        ),
        (whole.contiguous(memory_format=LAST), "fp32", None, ((1, 1),) * 3),
        (whole.bfloat16()[:, :, 1:], "fp16", "silu", none),
        (whole, "fp8_tensor", None, none),
        (whole.to(torch.bfloat16, memory_format=LAST)[:, :, 1:], "fp8_tensor", "silu", none),
        (whole.to(torch.float16, memory_format=LAST)[..., 1:], "fp16", None, none),
        (whole.to(torch.float16, memory_format=LAST), "bf16", "silu", none),
    ]:
        result = conv3d_prepare(x, format, norm=norm, act=act, padding=padding)
        wanted = normalized(x.double(), norm)
        wanted = F.pad(F.silu(wanted) if act else wanted, sum(padding[::-1], ()), mode="replicate")
        assert error(lowmm.dequantize(result), wanted) < ERRORS[format], format
        assert result.data.is_contiguous(memory_format=LAST)


def test_group_norm_of_many_pixels_with_a_large_mean(device):
    x = (torch.randn(1, 16, 3, 90, 111, device=device) + 300).contiguous(memory_format=LAST)
    norm = ChannelNorm(groups=4)
    assert error(conv3d_prepare(x, norm=norm), normalized(x.double(), norm)) < 1e-4


def test_fp8_scales(device):
    x = torch.randn(1, 64, 4, 3, 3, device=device).contiguous(memory_format=LAST)
    x[0, 5, 3, 0, 0] = 1e6  # its pixel reaches the bound
    norm = ChannelNorm(torch.full((64,), -0.5, device=device))
    frames = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    chunks = [
        conv3d_prepare(x[:, :, i : i + 2], "fp8_tensor", norm=norm, out=frames[:, :, i : i + 2])
        for i in (0, 2)
    ]
    whole = conv3d_prepare(x, "fp8_tensor", norm=norm)
    assert [float(each.scales) for each in (*chunks, whole)] == pytest.approx([4 / 448] * 3)
    assert torch.equal(frames.float(), whole.data.float()) and frames.float().min() == -448
    for scale in (None, 0.25):
        ours, theirs = (
            conv3d_prepare(x, "fp8_tensor", input_scale=scale),
            lowmm.quantize(x, "fp8_tensor", scale=scale),
        )
        assert same_bits(lowmm.dequantize(ours), lowmm.dequantize(theirs))
    x[0, 0, 0, 0, 0] = torch.inf
    for options in ({"norm": norm}, {"norm": ChannelNorm(groups=2)}, {"input_scale": 1.0}, {}):
        assert lowmm.dequantize(conv3d_prepare(x, "fp8_tensor", **options))[0, 0, 0, 0, 0].isnan()


@pytest.mark.parametrize("factors", [(1, 2, 2), (2, 2, 2), (2, 1, 1)])
@pytest.mark.parametrize("channels", [3, 40])
def test_phases_equal_upsampling(device, factors, channels):
    x = torch.randn(2, 16, 3, 5, 7, device=device).bfloat16()
    filter = lowmm.quantize(torch.randn(channels, 16, 3, 3, 3, device=device), "fp8_row")
    upsampled = F.interpolate(x.double(), scale_factor=factors)
    wanted = F.conv3d(upsampled, lowmm.dequantize(filter).double(), padding=1)
    halves = lowmm.pack(lowmm.dequantize(filter, torch.float16), "fp16")
    for given in (filter, lowmm.pack(filter, "fp8_tensor"), lowmm.dequantize(filter), halves):
        phases = conv3d(x, conv3d_phase_filter(given, factors), padding=1, memory_format=LAST)
        assert error(conv3d_interleave(phases, wanted.shape[2:], factors), wanted) < 4e-3


@pytest.mark.parametrize(("step", "in_time", "frames"), [(1, 2, 4), (2, 1, 2), (4, 2, 3), (8, 2, 1)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_shortcut_is_wans(device, step, in_time, frames, dtype):
    from diffusers.models.autoencoders.autoencoder_kl_wan import DupUp3D

    phases = torch.randn(2, 4 * 24, frames, 4, 6, device=device).to(dtype, memory_format=LAST)
    shortcut = torch.randn(2, step * 24, -(-frames // in_time), 3, 5, device=device).to(
        dtype, memory_format=LAST
    )
    size = (frames, 6, 10)
    added = DupUp3D(step * 24, 24, in_time, 2)(shortcut, first_chunk=frames % in_time == 1)
    result = conv3d_interleave(phases, size, shortcut=shortcut, shortcut_factors=(in_time, 2, 2))
    assert torch.equal(result, conv3d_interleave(phases, size) + added)


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_residual(device, taps, dtype):
    x = torch.randn(2, 32, 3, 19, 21, device=device).to(torch.bfloat16, memory_format=LAST)
    filter = torch.randn(136, 32, taps, taps, taps, device=device).bfloat16() / 16
    planes = torch.randn(2, 136, 3, 19, 21, device=device).to(dtype)
    last = planes.contiguous(memory_format=LAST)
    shifted = planes.new_empty(planes.numel() + 1).as_strided(last.shape, last.stride(), 1).copy_(last)
    wanted = F.conv3d(x.double(), filter.double(), padding="same") + planes
    most = 2.5e-3 if dtype == torch.bfloat16 else 1e-5
    for residual in (last, planes, shifted):
        assert error(conv3d(x, filter, padding="same", residual=residual, out_dtype=dtype), wanted) < most
    assert error(conv3d(x, filter, padding="same", residual=last, out=shifted), wanted) < most
    assert error(conv3d(x, filter, padding="same", residual=last, out=last), wanted) < most


@pytest.mark.parametrize("channels", [64, 24])
def test_a_causal_videos_first_frames(device, channels):
    """The filter's frames that meet only padding are left out, if they are whole blocks of K."""
    filter = torch.randn(40, channels, 3, 3, 3, device=device).bfloat16()
    for frames, before, after, dilation in [
        (1, 2, 0, 1),
        (1, 1, 1, 1),
        (1, 4, 0, 2),
        (2, 3, 0, 2),
        (1, 5, 0, 1),
    ]:
        x = torch.randn(2, channels, frames, 9, 10, device=device).to(torch.bfloat16, memory_format=LAST)
        padded = F.pad(x.double(), (1, 1, 1, 1, before, after))
        wanted = F.conv3d(padded, filter.double(), dilation=(dilation, 1, 1))
        for given in (filter, lowmm.pack(filter, "bf16")):
            assert error(conv3d(x, given, None, 1, ((before, after), 1, 1), (dilation, 1, 1)), wanted) < 3e-3


BAD = [
    (ValueError, "x", lambda v: conv3d_prepare(v[0])),
    (ValueError, "x", lambda v: conv3d_prepare(v[:, :, :0], padding=1)),
    (ValueError, "format", lambda v: conv3d_prepare(v, "fp8_row")),
    (ValueError, "act", lambda v: conv3d_prepare(v, act="gelu")),
    (TypeError, "norm", lambda v: conv3d_prepare(v, norm=torch.nn.GroupNorm(2, 8))),
    (ValueError, "norm.groups", lambda v: conv3d_prepare(v, norm=ChannelNorm(groups=3))),
    (ValueError, "norm.groups", lambda v: conv3d_prepare(v, norm=ChannelNorm(groups=0))),
    (ValueError, "norm.eps", lambda v: conv3d_prepare(v, norm=ChannelNorm(eps=-1))),
    (ValueError, "norm.bias", lambda v: conv3d_prepare(v, norm=ChannelNorm(None, v.new_ones(7)))),
    (ValueError, "input_scale", lambda v: conv3d_prepare(v, input_scale=1.0)),
    (ValueError, "out", lambda v: conv3d_prepare(v, out=v)),
    (ValueError, "out", lambda v: conv3d_prepare(v, "fp8_tensor", out=v[:1].to(torch.float8_e4m3fn))),
    (TypeError, "out", lambda v: conv3d_prepare(v, "bf16", out=v.clone())),
    (ValueError, "filter", lambda v: conv3d_phase_filter(v[..., :2])),
    (ValueError, "factors", lambda v: conv3d_phase_filter(v, 3)),
    (ValueError, "phases", lambda v: conv3d_interleave(v, (3, 6, 4))),
    (ValueError, "shortcut", lambda v: conv3d_interleave(v, (3, 4, 4), shortcut=v[:, :6, :, :2, :2])),
    (ValueError, "residual", lambda v: conv3d(v, v, residual=v)),
    (TypeError, "residual", lambda v: conv3d(v, v, residual=v[:, :2, :1, :1, :1].half())),
]


@pytest.mark.parametrize(("kind", "name", "call"), BAD)
def test_bad_input(kind, name, call):
    with pytest.raises(kind, match=f"^{name}: "):
        call(torch.randn(2, 8, 3, 3, 3))
