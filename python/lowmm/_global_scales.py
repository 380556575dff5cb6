"""One nvfp4 global scale for the layers that read one input, so that they can become one GEMM."""

from collections.abc import Collection, Iterator, Mapping

import torch

# As vLLM joins them.
_JOINED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
)
_LARGEST_VALUE = 448 * 6  # E4M3's times E2M1's


def joined_layers(names: Collection[str]) -> Iterator[list[str]]:
    """The sets of two or more among these layers."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for name in names:
        parent, _, last = name.rpartition(".")
        for siblings in _JOINED:
            if last in siblings:
                groups.setdefault((parent, siblings), []).append(name)
    return (group for group in groups.values() if len(group) > 1)


def shared_global_scales(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """By layer name, the global scale that its set's weights would get as one matrix."""
    scales: dict[str, torch.Tensor] = {}
    for group in joined_layers(weights):
        peaks = [weights[name].detach().nan_to_num(0, 0, 0).abs().amax().float() for name in group]
        amax = torch.stack([peak.to(peaks[0].device) for peak in peaks]).amax()
        scales |= {name: (amax / _LARGEST_VALUE).to(weights[name].device) for name in group}
    return scales
