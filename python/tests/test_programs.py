"""The examples and the measuring scripts. scripts/test runs generate.py, from each kind of install."""

import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from oracle import error

ROOT = Path(__file__).parents[2]
TEXT = Path("/usr/share/common-licenses/CC0-1.0")  # in the public domain, and on every Debian system


def tensor_parallel(ranks):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, ROOT / "examples/tensor_parallel.py"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300, check=True).stdout


def test_tensor_parallel_over_gloo(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert "2 ranks over gloo" in tensor_parallel(2)


def test_tensor_parallel_over_nccl(gpu, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    ranks = min(torch.cuda.device_count(), 2)
    assert f"{ranks} ranks over nccl" in tensor_parallel(ranks)


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [("bf16:int4z_g128", torch.bfloat16), ("fp8_row", torch.float16), ("bf16", torch.float16)],
)
@pytest.mark.parametrize("sizes", ["128,256,384,256", "128,0,384,256"])
def test_both_modes_of_fused_layer_do_the_same_work(device, kernel, dtype, sizes):
    script = runpy.run_path(str(ROOT / "python/measure/fused_layer.py"))
    h = torch.randn(5, 128, device=device).to(dtype)
    blocks = script["make_blocks"](script["parse_sizes"](sizes), kernel, h, awq=True)[:4]
    with torch.compiler.set_stance("force_eager"):
        apart = sum(script["separate"](h, torch.zeros_like(h), blocks))
    assert error(script["fused"](h, blocks), apart) < (0.1 if kernel == "fp8_row" else 0.02)


@pytest.mark.download
def test_lora_on_a_real_model_in_4_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["finetune_lora.py", "--loss=1", f"--save={tmp_path}"])
    script = runpy.run_path(str(ROOT / "examples/finetune_lora.py"))
    losses, merged = script["losses"], script["model"].merge_and_unload()
    with torch.no_grad():
        assert merged(script["tokens"], labels=script["labels"]).loss < losses[0] / 3
    assert losses[-1] < 1 < losses[0] / 2 and (tmp_path / "adapter_model.safetensors").exists()


@pytest.mark.download
@pytest.mark.skipif(not TEXT.exists(), reason=f"{TEXT} is missing")
def test_perplexity_of_a_real_model():
    script = runpy.run_path(str(ROOT / "python/measure/perplexity.py"))
    model, tokens = script["load"](script["MODEL"], TEXT, 1024)
    # The accumulation order alone moves one window's perplexity by 2%, and that of nine by under 0.5%.
    tokens = tokens.unfold(0, script["WINDOW"], 64).contiguous()
    ours, by_torch = script["compare"](model, "fp8_row", tokens)
    # This text is too short to hold FP8 to its usual distance from BF16, but it shows a broken layer.
    assert ours == pytest.approx(script["perplexity"](model, tokens), rel=0.05)
    assert ours == pytest.approx(by_torch, rel=0.01)
