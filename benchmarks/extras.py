"""Peers that cannot share the project's environment, each installed in a folder of its own."""

import subprocess
import sys
from pathlib import Path

from benchmarks.workloads import cached

REQUIREMENTS = {
    "lhotse-indexed": "lhotse==2.0.0a7",  # indexed manifests are in no stable release
    "torchcodec": "torchcodec==0.13.0",  # Hugging Face decodes with it; later wheels need CUDA to load
}


def install(work: Path) -> None:
    for name, requirement in REQUIREMENTS.items():
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", requirement, "--target"]
        try:
            cached(work / "peers" / name, lambda path, run=command: subprocess.run([*run, path], check=True))
        except subprocess.CalledProcessError:
            print(f"{requirement} did not install, so its rows are left out.", file=sys.stderr)


def folder(work: Path, name: str) -> Path | None:
    path = work / "peers" / name
    return path if path.exists() else None
