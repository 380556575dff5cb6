"""Loads each model of a folder under transformers' tensor parallelism, in two processes."""

import os
import sys
from pathlib import Path

import pytest
import tiny
import torch
import transformers.quantizers.auto  # before lowmm, where the other tests import it after
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

import lowmm


def check(rank, root):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{root}/store", rank=rank, world_size=2)
    for folder in (root / "qwen2", root / "qwen3_moe"):
        for load, name, options in (
            (
                AutoModelForCausalLM.from_pretrained,
                "plain",
                {"quantization_config": lowmm.LowmmConfig("fp32:int4z_g32")},
            ),
            (AutoModelForCausalLM.from_pretrained, "saved", {}),
            (lowmm.from_pretrained, "saved", {}),
        ):
            model = load(folder / name, distributed_config=DistributedConfig(tp_size=2), **options)
            assert model.model.layers[0].self_attn.o_proj.quantized.shape == (128, 64)
            for result in (tiny.logits(model), model(tiny.TOKENS).logits.detach()):
                assert tiny.token_error(result, torch.load(folder / "logits.pt")) < 1e-4
            with pytest.raises(ValueError, match="not serializable"):
                model.save_pretrained(root / "again")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    assert transformers.Qwen2ForCausalLM and transformers.Qwen3MoeForCausalLM  # imported once, for both ranks
    transformers.logging.disable_progress_bar()
    torch.multiprocessing.start_processes(check, (Path(sys.argv[1]),), nprocs=2, start_method="fork")
