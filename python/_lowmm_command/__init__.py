"""The `lowmm` command. It lies outside the package, whose import would wait for torch."""

import importlib.util
import os
import signal
import sys
from pathlib import Path


def _folders(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


def main() -> None:
    programs = [folder / "bin/lowmm" for folder in _folders("lowmm") if (folder / "bin/lowmm").exists()]
    if not programs:
        sys.exit("lowmm: the package has no bin/lowmm; install it again")

    # torch's wheels bring cuBLASLt and cuDNN, which the benchmark opens as peers.
    peers = [
        str(library.parent)
        for folder in _folders("nvidia")
        for name in ("libcublasLt", "libcudnn")
        for library in folder.glob(f"*/lib/{name}.so*")
    ]
    if peers:
        paths = [os.environ.get("LD_LIBRARY_PATH", ""), *peers]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))

    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(programs[0], ["lowmm", *sys.argv[1:]])
