"""Quantizes a language model and lets it answer.

python generate.py "What is the capital of France?" --kernel fp8_row
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lowmm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt", nargs="?", default="What is the capital of France?")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--kernel", default="bf16:int4z_g32")
parser.add_argument("--tokens", type=int, default=40)
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() and not lowmm.why_unavailable("cuda") else "cpu"
tokenizer = AutoTokenizer.from_pretrained(arguments.model)
config = lowmm.LowmmConfig(arguments.kernel)
model = AutoModelForCausalLM.from_pretrained(
    arguments.model, dtype=torch.bfloat16, quantization_config=config
)
print(model.hf_quantizer.report)
model.to(device)

text = arguments.prompt
if tokenizer.chat_template:
    chat = [{"role": "user", "content": text}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
inputs = tokenizer(text, return_tensors="pt", add_special_tokens=not tokenizer.chat_template).to(device)
output = model.generate(**inputs, max_new_tokens=arguments.tokens, do_sample=False)
print(tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))
