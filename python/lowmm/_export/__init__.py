"""A quantized model as a compressed-tensors folder, which transformers and vLLM open without lowmm."""

from lowmm._export._folder import export

__all__ = ["export"]
