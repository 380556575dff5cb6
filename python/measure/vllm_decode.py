"""Times vLLM's whole engine with and without `--quantization lowmm`, on models with random weights.

A job is MODEL:FORMAT:KERNELS. KERNELS is `lowmm`, `vllm` for vLLM's own choice, or a linear back end of
vLLM's, such as `marlin`. Prints CSV, with milliseconds for a step of decoding, and for a prefill.
`gpu_ms` is a step without the GPU's waits for the host. Each engine's log lists the kernels of a layer.
"""

import argparse
import csv
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import count, pairwise
from pathlib import Path
from typing import Any, TextIO

PROMPT, SKIPPED, TIMED = 128, 32, 128  # tokens of a sequence, up to a batch of WIDE; beyond, as many in all
WIDE = 64
PREFILL_BATCH = 16
PROFILED = 4  # steps
IDLE_US = 10

Kernel = tuple[float, float, str]  # its start and end in microseconds, and its name

MODELS: dict[str, dict[str, Any]] = {
    "llama": {  # Llama 3.1 8B
        **{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 32},
        **{"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256, "rms_norm_eps": 1e-5},
        **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128},
    },
    "qwen3_moe": {  # 12 of Qwen3-30B-A3B's 48 layers
        **{"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "num_hidden_layers": 12},
        **{"hidden_size": 2048, "moe_intermediate_size": 768, "vocab_size": 151936},
        **{"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128},
        **{"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True},
    },
}
TINY = {"num_hidden_layers": 3, "hidden_size": 256, "intermediate_size": 256, "vocab_size": 1024}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1, "num_experts": 16, "moe_intermediate_size": 128}

_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
_BY_ROW = {
    "targets": ["Linear"],
    "weights": {**_FP8, "strategy": "channel", "dynamic": False},
    "input_activations": {**_FP8, "strategy": "token", "dynamic": True},
}
_ROUTERS = [f"model.layers.{i}.mlp.gate" for i in range(MODELS["qwen3_moe"]["num_hidden_layers"])]
FORMATS: dict[str, dict[str, Any] | None] = {
    "bf16": None,
    "gptq": {
        **{"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False, "sym": True},
        "modules_in_block_to_quantize": ["_proj"],  # or vLLM looks in the files, finds none, and runs BF16
    },
    "fp8": {
        **{"quant_method": "compressed-tensors", "format": "float-quantized"},
        **{"config_groups": {"group_0": _BY_ROW}, "ignore": ["lm_head", *_ROUTERS]},
    },
    "fp8_block": {
        **{"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
        "modules_to_not_convert": ["lm_head", *_ROUTERS],
    },
}
JOBS = [
    *("llama:gptq:lowmm", "llama:gptq:vllm", "llama:gptq:marlin", "llama:fp8:lowmm", "llama:fp8:vllm"),
    *(
        "qwen3_moe:gptq:lowmm",
        "qwen3_moe:gptq:marlin",
        "qwen3_moe:fp8_block:lowmm",
        "qwen3_moe:fp8_block:vllm",
    ),
]
# One process for each engine, and nothing leaves the machine.
ENVIRONMENT = {
    **{"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"},
    **{"VLLM_HOST_IP": "127.0.0.1", "VLLM_LOOPBACK_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"},
    **{"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "VLLM_DISABLE_COMPILE_CACHE": "1"},
}


def register_random_weights() -> None:
    """vLLM's dummy weights are so small that all tokens are alike, and would choose the same experts."""
    import torch
    from vllm.config import LoadConfig
    from vllm.model_executor.model_loader import register_model_loader
    from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

    def load_weights(self: Any, model: torch.nn.Module, model_config: Any) -> None:
        DummyModelLoader(LoadConfig()).load_weights(model, model_config)
        for name, parameter in model.named_parameters():
            if parameter.dtype == torch.float8_e4m3fn:
                parameter.data.copy_(torch.randn_like(parameter.data, dtype=torch.bfloat16).mul_(8))
            elif name.endswith("qweight"):
                parameter.data.view(torch.uint8).random_(0, 256)
            elif name.endswith("norm.weight"):
                parameter.data.fill_(1)
            elif name.endswith("embed_tokens.weight"):
                parameter.data.normal_(std=4)

    register_model_loader("random")(type("RandomLoader", (DummyModelLoader,), {"load_weights": load_weights}))


class Engine:
    def __init__(self, job: str, batches: list[int], tiny: bool) -> None:
        from vllm import LLM

        model, format, kernels = job.split(":")
        config = {**MODELS[model], **(TINY if tiny else {}), "tie_word_embeddings": False}
        if FORMATS[format]:
            config["quantization_config"] = FORMATS[format]
        self.layers, self.shrink, self.names = config["num_hidden_layers"], 8 if tiny else 1, count()
        choice = {"lowmm": {"quantization": "lowmm"}, "vllm": {}}.get(kernels, {"linear_backend": kernels})
        # The cache must hold a whole batch, or vLLM would put sequences aside.
        tokens = max(batch * (sum(self.lengths(batch)) + 48) for batch in [*batches, PREFILL_BATCH])
        token_bytes = self.layers * config["num_key_value_heads"] * config["head_dim"] * 4
        register_random_weights()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(config))
            self.llm = LLM(
                folder,
                load_format="random",
                skip_tokenizer_init=True,
                dtype="bfloat16",
                max_model_len=512,
                max_num_seqs=max(*batches, PREFILL_BATCH),
                max_num_batched_tokens=PREFILL_BATCH * PROMPT,
                enable_prefix_caching=False,
                kv_cache_memory_bytes=max(tokens * token_bytes, 1 << 26),
                gpu_memory_utilization=0.02,
                enforce_eager=tiny,
                compilation_config={"cudagraph_capture_sizes": batches},
                **choice,
            )

    def lengths(self, batch: int) -> list[int]:
        return [length * WIDE // max(batch, WIDE) // self.shrink for length in (PROMPT, SKIPPED, TIMED)]

    def start(self, batch: int, prompt: int, new: int) -> None:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        for i in range(batch):
            greedy = SamplingParams(temperature=0, max_tokens=new, ignore_eos=True, detokenize=False)
            greedy.output_kind = RequestOutputKind.FINAL_ONLY
            tokens = list(range(100 + i, 100 + i + prompt))
            self.llm.llm_engine.add_request(str(next(self.names)), {"prompt_token_ids": tokens}, greedy)

    def steps(self, count: int) -> float:
        """Milliseconds for each."""
        start = time.perf_counter()
        for _ in range(count):
            self.llm.llm_engine.step()
        return (time.perf_counter() - start) * 1e3 / count

    def finish(self) -> int:
        """Returns how many different tokens the sequences end in."""
        last = set()
        while self.llm.llm_engine.has_unfinished_requests():
            last |= {output.outputs[0].token_ids[-1] for output in self.llm.llm_engine.step()}
        return len(last)

    def decode(self, batch: int) -> float:
        prompt, skipped, timed = self.lengths(batch)
        self.start(batch, prompt, skipped + timed + 2)
        self.steps(skipped)  # which include the prefill
        milliseconds = self.steps(timed)
        self.distinct = self.finish()
        return milliseconds

    def prefill(self) -> float:
        self.start(PREFILL_BATCH, self.lengths(PREFILL_BATCH)[0], 1)
        start = time.perf_counter()
        self.finish()
        return (time.perf_counter() - start) * 1e3

    def kernels(self, batch: int) -> list[Kernel]:
        """Those of some steps in the middle of the timed ones, in the order in which they end."""
        from torch import cuda, profiler

        prompt, skipped, timed = self.lengths(batch)
        self.start(batch, prompt + skipped + timed // 2 - 10, 16 + PROFILED)
        self.steps(12)  # which include the prefill
        cuda.synchronize()
        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
            self.steps(PROFILED)
            cuda.synchronize()
        self.finish()
        events = [event for event in profile.events() or () if event.device_type.name == "CUDA"]
        kernels = [(event.time_range.start, event.time_range.end, event.name) for event in events]
        return sorted(kernels, key=lambda kernel: kernel[1])


def added_times(kernels: list[Kernel]) -> list[tuple[float, float, str]]:
    """Kernels overlap, so each gets the time since the last one ended, and then its own duration.

    A long gap before a kernel is a wait for the host, and does not count.
    """
    return [
        (end - (start if start - before[1] > IDLE_US else before[1]), end - start, name)
        for before, (start, end, name) in pairwise(kernels)
    ]


def by_layer(times: list[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    """The medians for each kernel of a layer, and then the longest kernels outside the layers."""
    marks = [i for i, (_, _, name) in enumerate(times) if "reshape_and_cache" in name]  # one for each layer
    runs = [times[start:end] for start, end in pairwise(marks)]
    if not runs:
        return []
    ((usual, _),) = Counter(map(len, runs)).most_common(1)
    layer = [
        (statistics.median(each[0] for each in same), statistics.median(each[1] for each in same), same[0][2])
        for same in zip(*(run for run in runs if len(run) == usual), strict=True)
    ]
    between = max(runs, key=len)
    others = sorted((each for each in between if each[2] not in {name for _, _, name in layer}), reverse=True)
    total = sum(added for added, _, _ in layer)
    rest = [(added, own, f"once a step: {name}") for added, own, name in others[:3]]
    return [*layer, (total, total, "a layer"), *rest]


def spread(times: list[float]) -> list[str]:
    return [f"{each:.3f}" for each in (statistics.median(times), min(times), max(times))]


def work(job: str, options: argparse.Namespace) -> None:
    """Starts an engine, waits until it has the GPU to itself, and writes its times as lines of JSON."""
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # vLLM logs to both
    signal.alarm(options.patience)  # or one engine would keep the others waiting
    engine = Engine(job, options.batches, options.tiny)
    for batch in options.batches:
        engine.start(batch, engine.lengths(batch)[0], 4)
        engine.finish()
    signal.alarm(0)
    print("ready", file=results)
    if not sys.stdin.readline():
        return
    rows: list[list[Any]] = []
    for batch in options.batches:
        times = [engine.decode(batch) for _ in range(options.repeats)]
        rows.append([batch, *spread(times), engine.distinct])
    rows.append(["prefill", *spread([engine.prefill() for _ in range(max(options.repeats, 3))]), ""])
    for row in rows:  # last, since the profiler slows the host for good
        added = [] if row[0] == "prefill" or options.tiny else added_times(engine.kernels(row[0]))
        row.append(f"{sum(each[0] for each in added) / PROFILED / 1e3:.3f}" if added else "")
        print(json.dumps(row), file=results)
        for us, own, name in by_layer(added):
            print(f"kernel at batch {row[0]}: {us:7.1f} us ({own:6.1f} its own) {name[:150]}", flush=True)
    os._exit(0)  # vLLM takes seconds to shut down


def measure(jobs: list[str], options: argparse.Namespace, output: TextIO) -> bool:
    """Starts the engines side by side, and times them in turn. Returns whether all ran."""
    workers = []
    for job in jobs:
        with (options.logs / f"{job.replace(':', '-')}.log").open("w") as log:
            command = [sys.executable, __file__, *sys.argv[1:], "--worker", job]
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            workers.append(subprocess.Popen(command, env=os.environ | ENVIRONMENT, text=True, **pipes))
    ready = [worker.stdout is not None and worker.stdout.readline() == "ready\n" for worker in workers]
    print(f"{sum(ready)} of {len(jobs)} engines are ready", file=sys.stderr, flush=True)
    for job, worker, started in zip(jobs, workers, ready, strict=True):
        lines, _ = worker.communicate("go\n" if started else None)
        csv.writer(output).writerows([*job.split(":"), *json.loads(line)] for line in lines.splitlines())
        output.flush()
        if worker.returncode:
            print(f"{job} failed; see its log in {options.logs}", file=sys.stderr, flush=True)
    return not any(worker.returncode for worker in workers)


def parse_job(text: str) -> str:
    model, format, _ = [*text.split(":"), "", ""][:3]
    if text.count(":") != 2 or model not in MODELS or format not in FORMATS:
        raise argparse.ArgumentTypeError(
            f"{text} is not MODEL:FORMAT:KERNELS, with one of {list(MODELS)} and one of {list(FORMATS)}"
        )
    return text


def main() -> None:
    def numbers(text: str) -> list[int]:
        return [int(each) for each in text.split(",")]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", type=parse_job, default=JOBS)
    parser.add_argument("--batches", type=numbers, default=[1, 16, 64, 256])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--together", type=int, default=1, help="engines that start at once; 10 to 15 GB each"
    )
    parser.add_argument("--patience", type=int, default=900, help="seconds that an engine may take to start")
    parser.add_argument("--logs", type=Path, default=Path("vllm-logs"), help="a folder for each engine's log")
    parser.add_argument("--tiny", action="store_true", help="small models in eager mode, to try the script")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options.worker, options)
    options.logs.mkdir(parents=True, exist_ok=True)
    csv.writer(sys.stdout).writerow(
        ["model", "format", "kernels", "batch", "ms", "min", "max", "distinct_tokens", "gpu_ms"]
    )
    groups = [options.jobs[i : i + options.together] for i in range(0, len(options.jobs), options.together)]
    results = [measure(group, options, sys.stdout) for group in groups]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
