"""`--quantization lowmm` for vLLM. _lowmm_vllm is its entry point, and docs/serve.md its manual."""

from lowmm._vllm._choice import Chooser, checkpoint_config

__all__ = ["Chooser", "checkpoint_config"]
