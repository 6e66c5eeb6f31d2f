"""Counts the instructions of one inference under QEMU, with RAM and flash, for each model on each target."""

import argparse
import tempfile
from pathlib import Path

import alohac
from alohac.measuring import measure_project
from alohac.passes.quantize.marks import is_quantized
from alohac.sources import load_source


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="quantized ones take and give integers")
    parser.add_argument("--targets", nargs="+", default=["cortex-m4", "cortex-m55"])
    parser.add_argument("--precision", help="quantizes each model from DATA/MODEL_calib.npz")
    parser.add_argument("--optimize", default="speed")
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    print("| model | target | instructions | per MAC | RAM, bytes | flash, bytes |\n|---|---|--:|--:|--:|--:|")
    for target in arguments.targets:
        for path in arguments.models:
            options = {"io": "quantized"} if arguments.precision or is_quantized(load_source(path).module.graph) else {}
            if arguments.precision:
                options |= {"precision": arguments.precision, "calibrate": arguments.data / f"{path.stem}_calib.npz"}
            build = alohac.compile(path, target=target, optimize=arguments.optimize, **options)
            with tempfile.TemporaryDirectory() as folder:
                build.save(folder)
                figures = measure_project(Path(folder), 0)
            cells = "{instructions:,} | {per_mac:.2f} | {ram_bytes:,} | {flash_bytes:,}"
            per_mac = figures["instructions"] / build.manifest["macs"]
            print(f"| {path.stem} | {target} | {cells.format(per_mac=per_mac, **figures)} |", flush=True)


if __name__ == "__main__":
    main()
