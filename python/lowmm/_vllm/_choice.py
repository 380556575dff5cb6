"""Decides for each layer whether lowmm takes it, and with which method."""

import contextlib
import copy
import logging
from collections.abc import Iterator
from typing import Any

import torch
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.model_executor.layers.fused_moe import RoutedExperts, UnquantizedFusedMoEMethod
from vllm.model_executor.layers.linear import (
    LinearBase,
    MergedColumnParallelLinear,
    QKVParallelLinear,
    RowParallelLinear,
    UnquantizedLinearMethod,
)
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS, get_quantization_config
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from lowmm._formats import FLOAT_NAMES, FORMATS
from lowmm._selection import formats_of
from lowmm._vllm import _dense, _experts, _internals, _kernels, _layouts, _passes
from lowmm._vllm._layouts import Layout, Settings
from lowmm._vllm._report import report
from lowmm.checkpoints import CheckpointError

_METHODS = ("auto_gptq", "auto_awq", "fp8", "compressed-tensors", "gpt_oss_mxfp4")  # and modelopt*
_ROUTERS = ("gate", "router", "shared_expert_gate")
# Other 16-bit layers have little to fuse, and a model may read their `weight`, which packing takes away.
_PROJECTIONS = (QKVParallelLinear, MergedColumnParallelLinear, RowParallelLinear)
_ALIGNMENT = 16  # of N and K: the tuned kernels want rows that start on 16 bytes
_OPTION = """--additional-config '{"lowmm": {"kernel": "bf16:int4_g128"}}'"""


class _Left(Exception):
    """vLLM keeps the layer, for this reason."""


def checkpoint_config(settings: dict[str, Any]) -> Any:
    """vLLM's own config for the checkpoint, since models test its class and name, with our methods."""
    method = settings.get("quant_method")
    if method == "lowmm":
        raise ValueError(
            "vLLM cannot load a folder that lowmm has saved. Serve the original model, and quantize it on "
            f"loading with {_OPTION}"
        )
    overrides = (
        get_quantization_config(name).override_quantization_method(settings, None)
        for name in QUANTIZATION_METHODS
    )
    name = str(next(filter(None, overrides), method))
    if name not in QUANTIZATION_METHODS or not _is_readable(get_quantization_config(name), name):
        raise ValueError(f"lowmm reads no {method} checkpoints; serve this one without --quantization lowmm")
    config = get_quantization_config(name).from_config(copy.deepcopy(settings))
    config.get_quant_method = Chooser(config, settings)
    return config


def _is_readable(kind: type, name: str) -> bool:
    return name.startswith("modelopt") or any(kind is get_quantization_config(known) for known in _METHODS)


def _online_formats(engine: VllmConfig, is_quantized: bool) -> tuple[str | None, str] | None:
    """The formats that the user has chosen for 16-bit weights."""
    options = engine.additional_config.get("lowmm", {}) if isinstance(engine.additional_config, dict) else {}
    if not isinstance(options, dict) or options.keys() - {"kernel"}:
        raise ValueError(f"lowmm: is {options!r}, but its only option is the kernel, as in {_OPTION}")
    if "kernel" not in options:
        return None
    if is_quantized:
        raise ValueError("kernel: is given, but the checkpoint is quantized already, and keeps its formats")
    try:
        activations, weights = formats_of(options["kernel"])
    except (TypeError, ValueError) as error:
        raise ValueError(f"--additional-config.lowmm.{error}") from None
    own = FLOAT_NAMES[engine.model_config.dtype]
    if not FORMATS[weights].scaled and (activations, weights) != (own, own):
        raise ValueError(f"kernel: is {options['kernel']}, but the model is {own}; --dtype changes that")
    if activations in ("tf32", "fp32"):
        raise ValueError(f"kernel: is {options['kernel']}, but the model's activations are {own}")
    return None if activations in ("bf16", "fp16") else _layouts.by_token(activations), weights


def _check_options(engine: VllmConfig) -> None:
    if engine.quant_config is not None and engine.model_config.quantization == "lowmm":
        _online_formats(engine, engine.quant_config.get_name() != "lowmm")


_internals.check_each_config(_check_options)


class Chooser:
    """Stands for a config's get_quant_method(). `config` is None if the checkpoint is not quantized."""

    def __init__(self, config: Any, settings: Settings) -> None:
        self.config, self.settings = config, settings

    def __call__(self, layer: Any, prefix: str) -> Any:
        if not isinstance(layer, LinearBase | RoutedExperts | ParallelLMHead):
            return self._vllms_method(layer, prefix)
        engine = get_current_vllm_config()
        online = _online_formats(engine, self.config is not None)
        report.watch(layer, engine.compilation_config, _passes.install(engine))
        try:
            if reason := _kernels.why_unfit(torch.get_default_device()):
                raise _Left(reason)
            if envs.VLLM_BATCH_INVARIANT:
                raise _Left("VLLM_BATCH_INVARIANT is set, and lowmm's last bits depend on the batch")
            if _internals.offloads_weights(engine):
                raise _Left("vLLM offloads weights by their names, which packing changes")
            if isinstance(layer, ParallelLMHead):
                raise _Left("the output head")
            if prefix.endswith("kv_b_proj") and engine.model_config.use_mla:
                raise _Left("MLA reads its weights")
            method, (activations, weights) = self._our_method(layer, prefix, online)
            kernel = weights if activations == weights else f"{activations}:{weights}"
            if torch.get_default_device().type != "cpu" and not _kernels.is_tuned(activations, weights):
                raise _Left(f"lowmm has no tuned kernel for {kernel}")
        except (_Left, CheckpointError) as reason:
            report.leave(prefix, str(reason).removeprefix(f"{prefix}: "))
            if isinstance(layer, RoutedExperts):
                _passes.keep_experts_unfused(engine)
            return self._vllms_method(layer, prefix)
        report.take(kernel)
        vars(layer).pop("scheme", None)  # which compressed-tensors' config left there
        return method

    def _vllms_method(self, layer: Any, prefix: str) -> Any:
        if self.config is None:
            return UnquantizedLinearMethod() if isinstance(layer, LinearBase) else None
        return type(self.config).get_quant_method(self.config, layer, prefix)

    def _is_quantized(self, layer: Any, prefix: str) -> bool:
        """By vLLM's own rules, which know its names for layers."""
        try:
            with _quietly():  # it would announce a kernel that will not run
                method = self._vllms_method(layer, prefix)
        except Exception:  # of many types: it has no kernel for such a layer on this device
            return True
        return method is not None and not isinstance(
            method, UnquantizedLinearMethod | UnquantizedFusedMoEMethod
        )

    def _our_method(
        self, layer: Any, prefix: str, online: tuple[str | None, str] | None
    ) -> tuple[Any, tuple[str, str]]:
        """And the formats of its activations and weights."""
        is_dense = isinstance(layer, LinearBase)
        if layer.params_dtype not in (torch.bfloat16, torch.float16):
            raise _Left(f"it is {layer.params_dtype}")
        if not is_dense and (reason := _experts.why_unsupported(layer)):
            raise _Left(reason)
        own, shapes = FLOAT_NAMES[layer.params_dtype], _shapes(layer)
        quantized = self._is_quantized(layer, prefix)
        if not quantized and is_dense and prefix.rpartition(".")[2] in _ROUTERS:
            raise _Left("a router")
        if quantized and self.config.get_name() == "gpt_oss_mxfp4":
            return _experts.LowmmGptOssExperts(layer), (own, "mxfp4")
        if any(sum(sizes) % _ALIGNMENT or k % _ALIGNMENT for sizes, k, _ in shapes):
            raise _Left(f"its sizes are no multiples of {_ALIGNMENT}")

        if not quantized:
            formats = (own, own) if online is None else (online[0] or own, online[1])
            if not is_dense:
                return _experts.LowmmQuantizingExperts(layer, *formats), formats
            if formats == (own, own) and type(layer) not in _PROJECTIONS:
                raise _Left("it is neither quantized nor one of a block's main projections")
            return _dense.LowmmQuantizingMethod(*formats), formats

        layout = self._layout(layer, prefix)
        for shape in shapes:
            layout.require_fit(*shape)
        # The reader refuses what lowmm has no format for, and names the formats of the rest.
        sample = layout.read(prefix, {}, 128, shapes[0][1], torch.device("cpu"))
        formats = sample.activations or own, sample.tensor.format
        if is_dense:
            return _dense.LowmmCheckpointMethod(layout), formats
        if any(part.axes == "k" and part.loaded for part in layout.parts):
            raise _Left("each expert has an act-order of its own")
        return _experts.LowmmCheckpointExperts(layer, layout), formats

    def _layout(self, layer: Any, prefix: str) -> Layout:
        method, dtype = self.config.get_name(), layer.params_dtype
        if method == "auto_gptq":
            return _layouts.gptq(self.settings, prefix, dtype)
        if method == "auto_awq":
            return _layouts.awq(self.settings, dtype)
        if method == "fp8":
            return _layouts.fp8(self.settings)
        if method == "modelopt_mixed":
            return _layouts.model_optimizer(_internals.algorithm_of(self.config, prefix))
        if method.startswith("modelopt"):
            return _layouts.model_optimizer(
                str(self.settings.get("quantization", self.settings)["quant_algo"]).upper()
            )
        name = prefix if isinstance(layer, LinearBase) else f"{prefix}.0.{layer.ckpt_down_proj_name}"
        group = _internals.group_of(self.config, layer, name)
        if group is None or not group.get("weights"):
            raise _Left("no entry of config_groups gives its weights' format")
        return _layouts.compressed_tensors(self.settings, group, dtype)


def _shapes(layer: Any) -> list[tuple[list[int], int, int]]:
    """For each matrix on this rank: the rows of the layers that it joins, its K, and all ranks' K."""
    if isinstance(layer, LinearBase):
        k = getattr(layer, "input_size_per_partition", layer.input_size)
        return [(getattr(layer, "output_partition_sizes", [layer.output_size]), k, layer.input_size)]
    config = layer.moe_config
    hidden, inner = config.hidden_dim, config.intermediate_size_per_partition
    return [
        ([inner] * (2 if config.is_act_and_mul else 1), hidden, hidden),
        ([hidden], inner, config.intermediate_size),
    ]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
