"""Report: what became of each layer of a model."""

from dataclasses import dataclass, field


@dataclass
class Report:
    """What quantize_model() did, by layer name. Printing it gives a summary."""

    converted: dict[str, str] = field(default_factory=dict)  # each layer's kernel
    skipped: dict[str, str] = field(default_factory=dict)  # each layer's reason
    bytes_before: int = 0  # of the converted weights
    bytes_after: int = 0  # with any plain copy that a tied layer keeps
    fused: dict[str, str] = field(default_factory=dict)  # each module's steps that share a call

    def __str__(self) -> str:
        sizes = f"{self.bytes_before / 1e6:.1f} MB to {self.bytes_after / 1e6:.1f} MB"
        lines = [f"converted {len(self.converted)} layers, from {sizes}", *_tally(self.converted)]
        if self.fused:
            lines += [f"fused {len(self.fused)} modules", *_tally(self.fused)]
        if self.skipped:
            lines += [f"skipped {len(self.skipped)}", *_tally(self.skipped)]
        return "\n".join(lines)


def _tally(layers: dict[str, str]) -> list[str]:
    by_label: dict[str, list[str]] = {}
    for name, label in layers.items():
        by_label.setdefault(label, []).append(name)
    return [
        f"  {label}: {names[0]}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
        for label, names in by_label.items()
    ]
