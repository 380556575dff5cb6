"""A real model answers through vLLM with the plugin."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
import torch
import transformers

pytest.importorskip("vllm", reason="scripts/test-vllm has vLLM")

import engines
import vllm

import lowmm

pytestmark = pytest.mark.download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def wait_for(server, log):
    deadline = time.monotonic() + 600
    while "Application startup complete" not in log.read_text():
        assert server.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.2)


def test_vllm_serve_quantizes_on_loading_and_answers(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--quantization", "lowmm"]
    command += ["--additional-config.lowmm.kernel", "fp8_row", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--max-model-len", "64", "--max-num-seqs", "1", "--max-num-batched-tokens", "64"]
    command += ["--kv-cache-memory-bytes", "32M", "--gpu-memory-utilization", "0.02"]
    command += [] if engines.ON_GPU else ["--enforce-eager"]
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/chat/completions",
        json.dumps({"messages": QUESTION, "temperature": 0, "max_tokens": 10}).encode(),
        {"Content-Type": "application/json"},
    )
    log = tmp_path / "log"
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True) as server,
    ):
        try:
            wait_for(server, log)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=300
            ) as reply:
                answer = json.load(reply)["choices"][0]["message"]["content"]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
    assert "Paris" in answer
    assert "runs 120 layers (120 fp8_row)" in log.read_text()


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.slow)])  # it has 3 heads for K and V
def test_a_checkpoint_answers(tmp_path, capfd, ranks):
    if engines.ON_GPU and torch.cuda.device_count() < ranks:
        pytest.skip(f"there are fewer than {ranks} GPUs")
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    lowmm.quantize_model(model, "int4_g32")
    lowmm.export(model, tmp_path)
    with engines.engine(
        tmp_path, tokenizer=MODEL, skip_tokenizer_init=False, tensor_parallel_size=ranks
    ) as llm:
        (output,) = llm.chat(QUESTION, vllm.SamplingParams(temperature=0, max_tokens=10), use_tqdm=False)
    assert "Paris" in output.outputs[0].text
    assert "runs 120 layers (120 bf16:int4_g32)" in llm.start_up + "".join(capfd.readouterr())
