"""Times models with random weights, quantized and stock: generate() in Llama 3.1 8B's shape, and one block
of Flux and of Wan at 4096 tokens.

    python whole_models.py FOLDER [JOB ...]  # a job is MODEL/KERNEL[/OPTION], such as llama/fp8_row/head

Each job is a process. They compile side by side, and then take turns to be timed. FOLDER gets their logs,
which list the kernels of one step.
"""

import argparse
import contextlib
import fcntl
import gc
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

JOBS = [
    *("llama/stock", "llama/bf16:int4_g128", "llama/fp8_row"),
    *("flux/stock", "flux/fp8_row", "wan/stock", "wan/fp8_row"),
]
OPTIONS = {"": {}, "head": {"include_head": True}, "unfused": {"fuse": False}}
LLAMA = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 8}
TINY_LLAMA = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 96}
TINY_LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2}
PROMPT, NEW_TOKENS, EAGER_TOKENS, PROFILED_STEPS = 16, 256, 32, 4
LORA_TARGETS = r".*(attn\d?|ff|ffn|ff_context)\..*(to_[qkv]|_proj|to_out\.0|to_add_out|\.proj|net\.2)"

# A row's name, the unit of its figure, what gives that figure, and what lists its kernels.
Row = tuple[str, str, Callable[[], float], Callable[[], None] | None]


def seconds(call: Callable[[], object], runs: int, device: str) -> float:
    import torch

    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def profiler(device: str) -> Any:
    from torch.profiler import ProfilerActivity, profile

    return profile(activities=[ProfilerActivity.CUDA if device == "cuda" else ProfilerActivity.CPU])


def print_kernels(profile: Any, steps: int, device: str) -> None:
    """A kernel that starts early under PDL is charged only from the end of the one before it."""
    events = [event for event in profile.events() if event.device_type.name == device.upper()]
    times: dict[str, list[float]] = defaultdict(list)
    end = 0.0
    for event in sorted(events, key=lambda event: event.time_range.start):
        times[event.name].append(max(event.time_range.end - max(event.time_range.start, end), 0))
        end = max(end, event.time_range.end)
    print(f"kernels: {len(events) // steps} a step, busy for {sum(map(sum, times.values())) / steps:.0f} us")
    for name, own in sorted(times.items(), key=lambda entry: -sum(entry[1]))[:24]:
        print(f"kernels: {sum(own) / steps:7.1f} us {len(own) / steps:5.0f} x {name[:120]}")


def llama_rows(quantize: Callable[[Any], None], tiny: bool, device: str, with_eager: bool) -> Iterator[Row]:
    import torch
    import transformers

    config = transformers.LlamaConfig(**(TINY_LLAMA if tiny else LLAMA), eos_token_id=None)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        prompt = torch.arange(3, 3 + PROMPT)[None]
    quantize(model)

    def eager() -> object:
        return model.generate(prompt, max_new_tokens=EAGER_TOKENS, do_sample=False)

    if with_eager:
        eager()
        yield "eager", "tokens/s", lambda: EAGER_TOKENS / seconds(eager, 3, device), None

    compile_config = transformers.CompileConfig(fullgraph=True)
    compile_config._compile_all_devices = True

    def static(**options: Any) -> object:
        options |= {"cache_implementation": "static", "compile_config": compile_config}
        return model.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False, **options)

    def kernels() -> None:
        profile = profiler(device)

        def watch(tokens: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            step = tokens.shape[1] - PROMPT - 4
            if step in (0, PROFILED_STEPS):
                tokens.cpu()  # waits for the GPU
                profile.stop() if step else profile.start()
            return tokens.new_full((1,), step >= PROFILED_STEPS, dtype=torch.bool)

        static(stopping_criteria=[watch])
        print_kernels(profile, PROFILED_STEPS, device)

    moments: list[float] = []

    def note_the_time(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        moments.append(time.perf_counter())
        return scores

    def whole_calls() -> float:
        """With the prompt, and with the CUDA graph that each call's new cache may need."""
        return NEW_TOKENS / seconds(lambda: static(logits_processor=[note_the_time]), 3, device)

    def steps() -> float:
        """The median step of those calls. generate() waits for the GPU once in each."""
        return 1 / statistics.median(after - before for before, after in itertools.pairwise(moments))

    static()
    yield "static cache, whole calls", "tokens/s", whole_calls, kernels
    yield "static cache, a step", "tokens/s", steps, None


def diffusion_block(name: str, tiny: bool) -> tuple[Any, tuple[Any, ...]]:
    import torch
    from diffusers.models.transformers.transformer_flux import FluxTransformerBlock
    from diffusers.models.transformers.transformer_wan import WanTransformerBlock

    tokens, text = (32, 8) if tiny else (4096, 512)
    heads = 1 if tiny else 24 if name == "flux" else 40
    width = 128 * heads
    image, prompt = torch.randn(1, tokens, width).bfloat16(), torch.randn(1, text, width).bfloat16()
    if name == "flux":
        angles = torch.randn(text + tokens, 64).repeat_interleave(2, -1)
        inputs = (image, prompt, torch.randn(1, width).bfloat16(), (angles.cos(), angles.sin()))
        return FluxTransformerBlock(width, heads, 128).bfloat16().eval(), inputs
    angles = torch.randn(1, tokens, 1, 64).repeat_interleave(2, -1)
    inputs = (image, prompt, torch.randn(1, 6, width).bfloat16() / 4, (angles.cos(), angles.sin()))
    block = WanTransformerBlock(width, 256 if tiny else 13824, heads, cross_attn_norm=True)
    return block.bfloat16().eval(), inputs


def block_row(name: str, rank: int, quantize: Callable[[Any], None], tiny: bool, device: str) -> Row:
    import peft
    import torch

    with torch.device(device):
        block, inputs = diffusion_block(name, tiny)
    quantize(block)
    if rank:
        config = peft.LoraConfig(r=rank, target_modules=LORA_TARGETS, init_lora_weights=False)
        peft.inject_adapter_in_model(config, block).eval()
    compiled = torch.compile(block, fullgraph=True)
    calls = 20

    def run() -> None:
        for _ in range(calls):
            compiled(*inputs)  # type: ignore[no-untyped-call]

    def kernels() -> None:
        with profiler(device) as profile:
            seconds(run, 1, device)
        print_kernels(profile, calls, device)

    run()
    row = f"compiled, LoRA of rank {rank}" if rank else "compiled"
    return row, "blocks/s", lambda: calls / seconds(run, 5, device), kernels


def run_job(job: str, arguments: argparse.Namespace) -> None:
    """A shared lock is held while preparing, so the exclusive one comes when no other job uses the GPU."""
    # It stays open to the end of the process, whose freeing of GPU memory would disturb the next job.
    lock = os.open(arguments.folder / "lock", os.O_CREAT | os.O_WRONLY)
    fcntl.flock(lock, fcntl.LOCK_SH)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(arguments.deadline)
    start = time.perf_counter()
    import torch

    import lowmm

    name, kernel, option = (*job.split("/"), "")[:3]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.set_grad_enabled(False)

    def quantize(model: Any) -> None:
        if kernel != "stock":
            print(lowmm.quantize_model(model, kernel, **OPTIONS[option]))  # type: ignore[arg-type]

    settings = (quantize, arguments.tiny, device)
    blocks = (block_row(name, rank, *settings) for rank in (0, 32))
    rows = []
    try:
        for row in llama_rows(*settings, not arguments.no_eager) if name == "llama" else blocks:
            rows.append(row)
            print(f"{row[0]}: ready after {time.perf_counter() - start:.0f} s")
    except (Exception, KeyboardInterrupt):  # the rows that are ready are still timed
        traceback.print_exc()
    signal.alarm(0)
    gc.collect()  # the compiler's garbage, which would otherwise stall one of the timed calls
    if device == "cuda":
        torch.cuda.synchronize()

    fcntl.flock(lock, fcntl.LOCK_EX)
    for label, unit, measure, _ in rows:
        print("result:", json.dumps([name, label, job.partition("/")[2], measure(), unit]))
    for label, _, _, kernels in rows:
        if kernels:
            print(f"kernels: {job}, {label}")
            kernels()


def print_summary(logs: list[Path]) -> None:
    lines = [line for log in logs for line in log.read_text().splitlines() if line.startswith("result:")]
    results = [json.loads(line.removeprefix("result:")) for line in lines]
    stock = {(name, label): rate for name, label, kernel, rate, _ in results if kernel == "stock"}
    for name, label, kernel, rate, unit in sorted(results, key=lambda result: result[:2]):
        gain = f"{rate / stock[name, label]:.2f}x" if (name, label) in stock else ""
        print(f"{name:6}{label:28}{kernel:22}{rate:8.1f} {unit} {1e3 / rate:7.2f} ms  {gain}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--tiny", action="store_true", help="small models, to try the script")
    parser.add_argument("--no-eager", action="store_true", help="time generate() only with a static cache")
    parser.add_argument("--deadline", type=int, default=0, help="seconds after which compiling is given up")
    parser.add_argument("--here", action="store_true", help="run one job in this process")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.here:
        run_job(arguments.jobs[0], arguments)
        sys.stdout.flush()
        os._exit(0)  # the next job waits, and torch takes seconds to shut down
    options = ["--here", f"--deadline={arguments.deadline}", *(["--tiny"] if arguments.tiny else [])]
    options += ["--no-eager"] if arguments.no_eager else []
    logs = [arguments.folder / f"{job.replace('/', '-').replace(':', '-')}.log" for job in arguments.jobs]
    with contextlib.ExitStack() as stack:
        for job, log in zip(arguments.jobs, logs, strict=True):
            command = [sys.executable, "-u", __file__, arguments.folder, job, *options]
            output = stack.enter_context(log.open("w"))
            stack.enter_context(subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT))
    print_summary(logs)
    if failed := [str(log) for log in logs if "Traceback" in log.read_text()]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
