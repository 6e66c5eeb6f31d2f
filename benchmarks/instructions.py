"""Counts the instructions of one inference under QEMU, with RAM and flash, for each model on each target."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import alohac
from alohac import toolchain
from alohac.backends.registry import find_target
from alohac.backends.targets.portable import ARCHITECTURE
from alohac.data.dataset import described_ports
from alohac.ir.architecture import load_architecture
from alohac.measuring import measure_project
from alohac.passes.quantize.marks import is_quantized
from alohac.sources import load_source


def measured(build):
    with tempfile.TemporaryDirectory() as folder:
        build.save(folder)
        return measure_project(Path(folder), 0)


def toolchain_of(target):
    return find_target(target).create(target, load_architecture(ARCHITECTURE), "fast").toolchain


def portable_build(path, target, options):
    """The target `c`, built for and run on another target's processor."""
    entry = find_target("c")

    def create(name, architecture, style):
        backend = entry.create(name, architecture, style)
        backend.toolchain = toolchain_of(target)
        return backend

    with mock.patch("alohac.settings.find_target", lambda _: type(entry)("c", "", entry.architecture, create)):
        return alohac.compile(path, target="c", **options)


def accesses_and_branches(build):
    """Of one inference: a run on one sample, less a run on none."""
    with tempfile.TemporaryDirectory() as directory:
        build.save(folder := Path(directory))
        toolchain.build(folder, "obj/runner")
        subprocess.check_call(
            ["cc", "-shared", "-fPIC", Path(__file__).with_name("count_accesses.c"), "-o", folder / "p.so"]
        )
        emulator, *arguments = toolchain_of(build.manifest["target"]).runner.split()
        sample = os.urandom(1 + sum(port.type.nbytes for port in described_ports(build.manifest, "inputs")))
        counts = []
        for samples in (b"", sample):
            (folder / "samples").write_bytes(samples)
            printed = subprocess.check_output([emulator, "-plugin", "./p.so", *arguments, "obj/runner"], cwd=folder)
            counts.append(np.array(printed.split(), int))
    return (counts[1] - counts[0])[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="quantized ones take and give integers")
    parser.add_argument("--targets", nargs="+", default=["cortex-m4", "cortex-m55"])
    parser.add_argument("--optimize", default="speed")
    parser.add_argument("--precision", help="quantizes each model from DATA/MODEL_calib.npz, or MODEL_sample.npz")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--beside-c", action="store_true", help="also count the portable target on each processor")
    parser.add_argument("--accesses", action="store_true", help="also count memory accesses and branches")
    arguments = parser.parse_args()
    headings = ["instructions", "per MAC", "RAM, bytes", "flash, bytes"]
    headings += ["`c`, instructions"] * arguments.beside_c + ["accesses", "branches"] * arguments.accesses
    print(f"| model | target | {' | '.join(headings)} |\n|---|---|{'--:|' * len(headings)}")
    for path in arguments.models:
        options = {"optimize": arguments.optimize}
        if arguments.precision or is_quantized(load_source(path).module.graph):
            options["io"] = "quantized"
        if arguments.precision:
            (data,) = (file for kind in ("calib", "sample") for file in arguments.data.glob(f"{path.stem}_{kind}.npz"))
            options |= {"precision": arguments.precision, "calibrate": data}
        for target in arguments.targets:
            figures = measured(build := alohac.compile(path, target=target, **options))
            count = figures["instructions"]
            cells = [
                f"{count:,}",
                f"{count / build.manifest['macs']:.2f}",
                f"{figures['ram_bytes']:,}",
                f"{figures['flash_bytes']:,}",
            ]
            if arguments.beside_c:
                cells.append(f"{measured(portable_build(path, target, options))['instructions']:,}")
            if arguments.accesses:
                cells += [f"{number:,}" for number in accesses_and_branches(build)]
            print(f"| {path.stem} | {target} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
