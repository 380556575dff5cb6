"""Decodes a Wan latent with a quantized, fused autoencoder, and writes its frames as PNG files.

python decode_video.py latent.pt frames/

The latent is what the pipeline gives: torch.save(pipeline(prompt, output_type="latent").frames, "latent.pt")
"""

import argparse
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan
from diffusers.video_processor import VideoProcessor

import lowmm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("latent", type=Path)
parser.add_argument("frames", type=Path, help="a new or empty folder")
parser.add_argument("--model", default="Wan-AI/Wan2.2-TI2V-5B-Diffusers")
parser.add_argument("--kernel", default="fp8_tensor:fp8_row")
arguments = parser.parse_args()
if any(arguments.frames.glob("*")):
    parser.error(f"{arguments.frames} is not empty")
arguments.frames.mkdir(parents=True, exist_ok=True)

device = "cuda" if torch.cuda.is_available() and not lowmm.why_unavailable("cuda") else "cpu"
latent = torch.load(arguments.latent, map_location=device)
vae = AutoencoderKLWan.from_pretrained(arguments.model, subfolder="vae").to(device, torch.bfloat16)
print(lowmm.quantize_model(vae, arguments.kernel))

mean, deviation = torch.tensor([vae.config.latents_mean, vae.config.latents_std], device=device)[
    ..., None, None, None
]
with torch.no_grad():  # the blocks are not fused with autograd on
    video = vae.decode((latent * deviation + mean).to(vae.dtype)).sample
for number, frames in enumerate(VideoProcessor().postprocess_video(video, output_type="pil")):
    for index, frame in enumerate(frames):
        frame.save(arguments.frames / f"{number}_{index:04}.png")
print(f"wrote {video.shape[0] * video.shape[2]} frames to {arguments.frames}")
