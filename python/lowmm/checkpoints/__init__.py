"""Quantized checkpoints, as other tools write them. docs/formats.md lists the layouts."""

from lowmm.checkpoints._checkpoint import Checkpoint
from lowmm.checkpoints._folder import CheckpointError
from lowmm.checkpoints._pretrained import from_pretrained

__all__ = ["Checkpoint", "CheckpointError", "from_pretrained"]
