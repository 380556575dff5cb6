"""The survey's cases, and the seeded draw."""

import math
import random
from dataclasses import dataclass

from lowmm._formats import FORMATS

GROUPED = ("m_sizes", "offsets", "group_ids", "masked_m", "k_sizes")

# Each choice with its weight. Common calls are likelier, and all can be drawn.
_CALLS = {"gemm": 58, "linear": 8, "batch": 8, "shared_a": 2, "list": 8} | dict.fromkeys(GROUPED, 3)
_ACTIVATIONS = dict.fromkeys(FORMATS, 2) | {"bf16": 30, "fp16": 9, "fp32": 7, "fp8_row": 8, "fp8_group": 5}
_LAYOUTS = {"plain": 70, "transposed": 15, "sliced": 5, "odd_pitch": 5, "offset": 4, "strided": 1}
_RESULTS = {"bf16": 6, "fp16": 2, "fp32": 2}
_ENDINGS = {"": 7, "bias": 2, "accumulate": 1}
_MULTIPLES = {128: 7, 8: 2, 1: 1}


@dataclass(frozen=True)
class Case:
    """`count` GEMMs of M x N x K. In groups, M or K is the mean, and for `masked_m` the most."""

    call: str
    a: str
    w: str
    m: int
    n: int
    k: int
    count: int = 1
    a_layout: str = "plain"
    w_layout: str = "plain"  # or "packed"
    out_layout: str = "plain"
    result: str = "bf16"
    ending: str = ""
    fast_accum: bool = False

    def __str__(self) -> str:
        layouts = {"a": self.a_layout, "w": self.w_layout, "out": self.out_layout}
        words = [
            self.call if self.count == 1 else f"{self.call}*{self.count}",
            f"{self.a}:{self.w}->{self.result}",
            f"{self.m}x{self.n}x{self.k}",
            *(f"{name}={layout}" for name, layout in layouts.items() if layout != "plain"),
            self.ending,
            "fast_accum" if self.fast_accum else "",
        ]
        return " ".join(filter(None, words))

    @property
    def torch_format(self) -> str:
        return "fp32" if "fp32" in (self.a, self.w) else "bf16"

    def bound(self, torch_us: float) -> float:
        """The most microseconds that the case should take."""
        unpacked_decode = FORMATS[self.w].four_bit and self.w_layout != "packed" and self.m <= 128
        return (2 if unpacked_decode else 1.5) * torch_us + 10


def draw(seed: int, count: int, largest: int) -> list[Case]:
    """Cases whose dimensions are at most `largest`, but for a long K under a small result."""
    rng = random.Random(seed)
    return [_case(rng, largest) for _ in range(count)]


def _case(rng: random.Random, largest: int) -> Case:
    call = _pick(rng, _CALLS)
    a = _pick(rng, _ACTIVATIONS)
    w = a if rng.random() < 0.3 else rng.choice(list(FORMATS))
    count = 1 if call in ("gemm", "linear") else rng.choice((2, 3, 4, 8, 8, 16))
    m, n, k = _shape(rng, largest, count)
    has_out = call != "list"
    ending = _pick(rng, _ENDINGS)
    return Case(
        call,
        a,
        w,
        m,
        n,
        k,
        count,
        a_layout=_layout(rng, a),
        w_layout="packed" if rng.random() < 0.4 else _layout(rng, w),
        out_layout=_pick(rng, _LAYOUTS) if has_out and rng.random() < 0.3 else "plain",
        result=_pick(rng, _RESULTS),
        ending="" if ending == "accumulate" and call in ("list", "linear") else ending,
        fast_accum=FORMATS[a].element in ("e4m3", "e5m2") and rng.random() < 0.3,
    )


def _pick(rng: random.Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def _layout(rng: random.Random, format: str) -> str:
    layout = _pick(rng, _LAYOUTS)
    # Four-bit rows are always contiguous.
    return "plain" if FORMATS[format].four_bit and layout in ("transposed", "strided") else layout


def _shape(rng: random.Random, largest: int, count: int) -> tuple[int, int, int]:
    def size(least: float, most: float) -> int:
        value = round(math.exp(rng.uniform(math.log(max(least, 1)), math.log(max(most, 1)))))
        multiple = rng.choices(list(_MULTIPLES), list(_MULTIPLES.values()))[0]
        return value if value < multiple else value // multiple * multiple

    def width() -> int:
        return size(1, largest / 16) if rng.random() < 0.15 else size(largest / 16, largest)

    while True:
        if rng.random() < 0.02:
            m, n, k = size(1, largest / 64), size(1, largest / 64), size(largest, 64 * largest)
        else:
            m, n, k = (
                size(1, largest / 64) if rng.random() < 0.5 else size(largest / 64, largest),
                width(),
                width(),
            )
        elements = count * max(m * k, n * k, 2 * m * n)
        if count * m * n * k <= largest**3 / 32 and elements <= largest**2 / 2:
            return m, n, k
