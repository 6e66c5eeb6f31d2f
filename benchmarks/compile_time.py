"""Times the command line and the C build, with the compiler's peak memory, on small and large models."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from networks import NETWORKS
from onnx_graph import OnnxGraph

ALOHAC = Path(sys.executable).with_name("alohac")
# Starts the command from a small process, because a child inherits its parent's peak memory.
MEASURE = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_maxrss)
sys.exit(status != 0)"""


def chain(nodes):
    g = OnnxGraph()
    x = g.input(1, 16)
    for _ in range(nodes // 2):
        x = g.Tanh(g.dense(x, 16, 16))
    return g.model(x)


def measured(*command):
    """Seconds, and the peak memory in MiB."""
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *map(os.fspath, command)])
    return time.perf_counter() - start, int(peak) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--targets", nargs="+", default=["host"])
    arguments = parser.parse_args()
    print(f"alohac --help: {min(measured(ALOHAC, '--help')[0] for _ in range(5)):.2f} s\n")
    print("| model | target | compile, s | MiB | make, s | MiB |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        built_in = {"resnet18": NETWORKS["resnet18"](), "chain_1000": chain(1000), "chain_10000": chain(10_000)}
        for name, model in built_in.items():
            onnx.save(model, Path(directory) / f"{name}.onnx")
        for path in [*arguments.models, *(Path(directory) / f"{name}.onnx" for name in built_in)]:
            for target in arguments.targets:
                folder = Path(directory) / f"{path.stem}-{target}"
                compiled = min(measured(ALOHAC, path, "--target", target, "-o", folder) for _ in range(3))
                runs = compiled, measured("make", "-C", folder)
                cells = " | ".join(f"{seconds:.1f} | {peak:.0f}" for seconds, peak in runs)
                print(f"| {path.stem} | {target} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
