import os
from collections import Counter

import pytest
import torch

import lowmm

# Inductor would spend 30 s on finding and compiling vector code for the small loops between our operators.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} tests skipped: {reason.removeprefix('Skipped: ')}")


def why_no_gpu():
    return lowmm.why_unavailable("cuda") or ("" if torch.cuda.is_available() else "torch sees no GPU")


def pytest_sessionstart():
    if os.environ.get("LOWMM_REQUIRE_GPU") == "1" and (reason := why_no_gpu()):
        pytest.exit(f"LOWMM_REQUIRE_GPU is set, but {reason}", returncode=pytest.ExitCode.TESTS_FAILED)


@pytest.fixture
def gpu():
    if reason := why_no_gpu():
        pytest.skip(reason)
    return torch.device("cuda", 0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return torch.device("cpu") if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
