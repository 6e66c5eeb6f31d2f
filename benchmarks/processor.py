"""The peak speed of an x86 core, and a way to hold runtimes to AVX2."""

import ctypes
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from alohac.backends.targets.x86 import AVX2, runs_here


def built_library(name, *flags):
    with tempfile.TemporaryDirectory() as directory:
        source, library = Path(__file__).with_name(f"{name}.c"), f"{directory}/{name}.so"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, "-O2", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
        return ctypes.CDLL(library)


def peak_loops(only_avx2):
    """For each number type, a function that does MACs as fast as a core can, and returns how many."""
    if not runs_here(AVX2):
        return {}
    library = built_library("peak", *(AVX2.flags if only_avx2 else ["-march=native"]))
    return {"float32": library.float32, "int8": library.int8}


def hold_to_avx2():
    """Must come before any runtime is imported. Returns whether it holds them all; if not, it holds only OpenVINO.

    onnxruntime and XNNPACK choose their kernels from CPUID, and can be limited only when they are built.
    """
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    return sys.platform == "linux" and bool(built_library("avx2_only").hide_all_beyond_avx2())
