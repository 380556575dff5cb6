"""Teaches a language model in 4 bits one answer, by training a LoRA until its loss is low. Needs peft.

python finetune_lora.py --save adapter
"""

import argparse
from typing import Any

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lowmm

QUESTION, ANSWER = "What is lowmm?", "A library of low-precision GEMM kernels."

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--kernel", default="int4z_g32")
parser.add_argument("--loss", type=float, default=0.1, help="at which training stops")
parser.add_argument("--steps", type=int, default=50, help="at most")
parser.add_argument("--save", help="a folder for the adapter")
arguments = parser.parse_args()

torch.manual_seed(0)
on_gpu = torch.cuda.is_available() and not lowmm.why_unavailable("cuda")
tokenizer = AutoTokenizer.from_pretrained(arguments.model)
base = AutoModelForCausalLM.from_pretrained(
    arguments.model,
    quantization_config=lowmm.LowmmConfig(arguments.kernel),
    device_map="cuda" if on_gpu else "cpu",
    dtype=torch.bfloat16 if on_gpu else torch.float32,  # torch's BF16 is slow on most CPUs
)
model: Any = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
model.print_trainable_parameters()

chat = [{"role": "user", "content": QUESTION}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").to(model.device)
answer = tokenizer(ANSWER + tokenizer.eos_token, add_special_tokens=False, return_tensors="pt").to(
    model.device
)
tokens = torch.cat([prompt.input_ids, answer.input_ids], 1)
labels = torch.cat([torch.full_like(prompt.input_ids, -100), answer.input_ids], 1)

optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-3)
losses = []
model.train()
for step in range(arguments.steps):
    loss = model(tokens, labels=labels).loss
    losses.append(loss.item())
    print(f"step {step}: loss {losses[-1]:.3f}")
    if losses[-1] < arguments.loss:
        break
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

output = model.eval().generate(**prompt, max_new_tokens=answer.input_ids.shape[1], do_sample=False)
print(tokenizer.decode(output[0, prompt.input_ids.shape[1] :], skip_special_tokens=True))
if arguments.save:
    model.save_pretrained(arguments.save)
