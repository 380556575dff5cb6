"""Fused autoencoders against diffusers' own code, with the same rounded weights."""

import copy
import runpy
import sys
from pathlib import Path

import accelerate
import diffusers
import numpy as np
import pytest
import torch
from oracle import error
from PIL import Image
from torch import nn

import lowmm

FP8 = "fp8_tensor:fp8_row"
_WAN = {"z_dim": 4, "num_res_blocks": 1, "dim_mult": [1, 2, 2], "scale_factor_spatial": 4}
_KL = {"block_out_channels": (8, 16, 16), "layers_per_block": 1, "norm_num_groups": 4, "latent_channels": 4}
MODELS = {
    "wan 2.1": lambda: diffusers.AutoencoderKLWan(base_dim=8, temperal_downsample=[True, True], **_WAN),
    "wan 2.2": lambda: diffusers.AutoencoderKLWan(
        **_WAN | {"dim_mult": [1, 2, 4, 4], "scale_factor_spatial": 16},
        base_dim=4,
        decoder_base_dim=8,
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
    ),
    "kl": lambda: diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3, up_block_types=("UpDecoderBlock2D",) * 3, **_KL
    ),
    "hunyuan": lambda: diffusers.AutoencoderKLHunyuanVideo(**_KL | {"block_out_channels": (8, 8, 16, 16)}),
}


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def pair(name, device, kernel="fp16", **options):
    """A quantized model in FP32, and diffusers' with its weights."""
    model = MODELS[name]().eval()
    for key, values in model.named_parameters():
        if "norm" in key:
            values += 0.3 * torch.randn_like(values)
    report = lowmm.quantize_model(model.to(device), kernel, **options)
    return model, lowmm.dequantize_model(copy.deepcopy(model)), report


def latent(name, device, frames=3, batch=1, size=(3, 5)):
    return torch.randn(batch, 4, *(() if name == "kl" else (frames,)), *size, device=device)


def check(model, stock, z, most=5e-3):
    video, wanted = model.decode(z).sample, stock.decode(z).sample
    assert error(video, wanted) < most and video.is_contiguous()
    assert error(model.encode(wanted).latent_dist.mean, stock.encode(wanted).latent_dist.mean) < most


@pytest.mark.parametrize("name", MODELS)
def test_any_length_and_odd_sizes(device, name):
    model, stock, report = pair(name, device)
    blocks = ("Residual", "Resnet", "sample", "coder", "WanAttention")
    wanted = {
        key for key, each in model.named_modules() if any(word in type(each).__name__ for word in blocks)
    }
    unfused = {type(model.get_submodule(key)).__name__ for key in wanted - set(report.fused)}
    assert unfused <= {type(model).__name__, "WanUpsample", "DownEncoderBlock2D", "UpDecoderBlock2D"}
    assert "norm + silu + residual" in report.fused.values() and "upsampling" in report.fused.values()
    for frames, batch in [(1, 1), (4, 2)]:
        check(model, stock, latent(name, device, frames, batch))


@pytest.mark.parametrize("name", MODELS)
def test_no_norm_or_upsampling_of_torchs_runs(name, monkeypatch):
    model, _, _ = pair(name, "cpu")
    for function in ("normalize", "silu", "interpolate"):
        monkeypatch.delattr(nn.functional, function)
    assert model.encode(model.decode(latent(name, "cpu")).sample).latent_dist.mean.isfinite().all()


@pytest.mark.parametrize("conv_kernel", [None, FP8])
@pytest.mark.parametrize("name", MODELS)
def test_fp8(device, name, conv_kernel):
    model, stock, report = pair(name, device, FP8, conv_kernel=conv_kernel)
    assert report.converted["decoder.conv_out" + ".conv" * (name == "hunyuan")] == (conv_kernel or "bf16")
    assert report.converted["decoder.up_blocks.0.resnets.0.conv1" + ".conv" * (name == "hunyuan")] == FP8
    unfused, z = copy.deepcopy(stock), latent(name, device, batch=2)
    lowmm.quantize_model(unfused, FP8, conv_kernel=conv_kernel, fuse=False)
    ours, theirs, wanted = (each.decode(z).sample for each in (model, unfused, stock))
    assert error(ours, wanted) < 1.3 * error(theirs, wanted) < 0.5


@pytest.mark.parametrize("name", ["wan 2.1", "kl", "hunyuan"])
def test_tiling(device, name):
    model, stock, _ = pair(name, device)
    for each in (model, stock):
        if name == "kl":
            each.enable_tiling()
            each.tile_sample_min_size, each.tile_latent_min_size = 16, 4
        else:
            ratio = each.spatial_compression_ratio
            each.enable_tiling(tile_sample_min_height=4 * ratio, tile_sample_stride_height=3 * ratio)
    z = latent(name, device, 2, size=(5, 3))
    assert error(model.decode(z).sample, stock.decode(z).sample) < 5e-3


@pytest.mark.parametrize("name", ["wan 2.2", "hunyuan"])
def test_what_is_skipped_or_observed_runs_as_it_is(device, name):
    model, stock, _ = pair(
        name, device, skip=["conv_out", "mid_block.resnets.0.conv1", "up_blocks.0.upsampler*"]
    )
    calls = {model: [], stock: []}
    for each, shapes in calls.items():
        for key, module in each.decoder.up_blocks[1].named_modules():
            if key.endswith(("0.norm1", "1.conv2", "avg_shortcut", "upsamplers.0.conv")):
                module.register_forward_hook(lambda _, __, out, shapes=shapes: shapes.append(out.shape))
    check(model, stock, latent(name, device))
    assert calls[model] == calls[stock] != []


def test_an_unknown_block_gets_its_usual_layout():
    class Viewing(nn.Module):
        def forward(self, x, temb=None):
            return x.view(-1).view(x.shape)

    model = MODELS["kl"]().eval()
    model.decoder.mid_block.resnets[0] = Viewing()
    stock, report = copy.deepcopy(model), lowmm.quantize_model(model, "fp16")
    assert "decoder" not in report.fused and "decoder.up_blocks.1.resnets.1" in report.fused
    z = latent("kl", "cpu")
    assert error(model.decode(z).sample, stock.decode(z).sample) < 5e-3


def test_gradients_take_the_layers_own_path():
    model, stock, _ = pair("wan 2.2", "cpu")
    z = latent("wan", "cpu", 2, size=(1, 2)).requires_grad_()
    with torch.enable_grad():
        ours, theirs = (torch.autograd.grad(each.decode(z).sample.sum(), z)[0] for each in (model, stock))
    assert error(ours, theirs) < 1e-2


def test_a_saved_autoencoder_opens_fused(tmp_path):
    model, _, _ = pair("wan 2.2", "cpu", FP8)
    model.save_pretrained(tmp_path)
    z = latent("wan", "cpu")
    for other in (diffusers.AutoencoderKLWan.from_pretrained(tmp_path), copy.deepcopy(model)):
        assert torch.equal(other.decode(z).sample, model.decode(z).sample)


def test_the_example_writes_the_frames(tmp_path, monkeypatch):
    stock, z = MODELS["wan 2.1"](), latent("wan", "cpu", 2)
    stock.register_to_config(latents_mean=[0.5] * 4, latents_std=[2.0] * 4)
    stock.save_pretrained(tmp_path / "vae")
    torch.save(z, tmp_path / "latent.pt")
    arguments = [f"{tmp_path}/latent.pt", f"{tmp_path}/frames", f"--model={tmp_path}", "--kernel=bf16"]
    monkeypatch.setattr(sys, "argv", ["decode_video.py", *arguments])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/decode_video.py"))
    frames = np.stack([Image.open(path) for path in sorted((tmp_path / "frames").iterdir())])
    assert error(torch.tensor(frames) / 127.5 - 1, stock.decode(2 * z + 0.5).sample[0].movedim(0, -1)) < 0.05


@pytest.mark.parametrize("name", ["wan 2.2", "hunyuan"])
def test_a_fused_block_compiles_whole(name):
    block = pair(name, "cpu", FP8)[0].decoder.up_blocks[1]
    x = torch.randn(1, 32 if name == "wan 2.2" else 16, 1, 3, 4).contiguous(
        memory_format=torch.channels_last_3d
    )
    results = []
    for run in (block, torch.compile(block, fullgraph=True, backend="eager")):
        cache = {} if name == "hunyuan" else {"feat_cache": [None] * 5}
        results.append([run(x, **cache, **({"feat_idx": [0]} if cache else {})) for _ in range(2)][-1])
    assert torch.equal(*results)


@pytest.mark.parametrize("kernel", ["fp16", FP8])
def test_a_long_video_seldom_copies_its_cache_and_can_be_rewound(device, kernel):
    decoder = pair("wan 2.2", device, kernel)[0].decoder
    z = latent("wan", device, 9, size=(1, 2))

    def decode(cache, frames, prepare=lambda cache: cache):
        chunks = []
        for i in frames:
            cache[:] = prepare(cache)
            chunks.append(decoder(z[:, :, i : i + 1], feat_cache=cache, feat_idx=[0], first_chunk=i == 0))
        return torch.cat(chunks, 2)

    cache = [None] * 30
    start, snapshot = decode(cache, range(3)), list(cache)
    rest = decode(cache, range(3, 9))
    assert torch.equal(decode(snapshot, range(3, 9)), rest)

    def copied(cache):
        return [entry.clone() if isinstance(entry, torch.Tensor) else entry for entry in cache]

    assert torch.equal(decode([None] * 30, range(9), copied), torch.cat([start, rest], 2))
    del snapshot
    before = [entry.data_ptr() + entry.stride(2) * entry.element_size() for entry in cache[1:9]]
    decode(cache, [1])
    assert sum(entry.data_ptr() == place for entry, place in zip(cache[1:9], before, strict=True)) >= 6


@pytest.mark.parametrize("name", ["wan 2.2", "hunyuan"])
def test_offloading_changes_no_value(device, name):
    model, z = pair(name, device, FP8)[0], latent(name, device, 2, size=(2, 3))
    wanted = model.decode(z).sample
    accelerate.cpu_offload(model.cpu(), device)
    assert torch.equal(model.decode(z).sample, wanted)
    accelerate.hooks.remove_hook_from_module(model, recurse=True)
    assert torch.equal(model.to(device).decode(z).sample, wanted)


def test_wan_in_16_bits(device):
    model, stock, _ = pair("wan 2.2", device)
    z = latent("wan", device, 2)
    assert error(model.half().decode(z.half()).sample, stock.decode(z).sample) < 5e-3


def test_fp8_adds_no_overflow_to_a_model_that_is_upcast():
    """As SDXL's pipeline upcasts its FP16 autoencoder, whose values between the blocks pass 65504."""
    model = MODELS["kl"]().eval().half()
    model.decoder.conv_in.weight *= 1e4
    lowmm.quantize_model(model, FP8)
    assert model.float().decode(100 * latent("kl", "cpu")).sample.isfinite().all()


@pytest.mark.parametrize("name", ["kl", "hunyuan", "wan 2.1"])
def test_fp8_keeps_a_batchs_samples_apart(device, name):
    model, z = pair(name, device, FP8)[0], latent(name, device, 2, 3, (2, 3))
    wanted = model.decode(z).sample
    z[1] = torch.nan
    assert torch.equal(model.decode(z).sample[::2], wanted[::2])
    with pytest.raises(ValueError, match=r"^input: has 3 channels, but the layer takes 4"):
        model.decode(z[:, :3])
