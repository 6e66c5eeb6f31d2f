"""The generated folder on bare metal: in a firmware tree, across memories, and within limits."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from models import small_cnn
from support import WARNINGS, assert_close, check_c, check_exact, inputs_for, make, needs, needs_cpu, reference, shell
from test_docs import blocks
from test_quantized_kernels import quantized, recurrences

import alohac
from alohac.flash import flash_bytes

EXAMPLES = Path(__file__).parent.parent / "examples"
DIGITS = {"calibrate": EXAMPLES / "digits_calib.npz", "io": "quantized"}


@pytest.mark.parametrize(
    ("target", "cpu"),
    [("cortex-m4", "-mcpu=cortex-m4 -mfloat-abi=hard"), ("c", "-mcpu=cortex-m3 -mno-unaligned-access")],
)
def test_the_documented_firmware_reads_a_digit(target, cpu, tmp_path):
    needs("cmake", "arm-none-eabi-gcc", "qemu-system-arm")
    alohac.compile(EXAMPLES / "digits.onnx", target=target, **DIGITS).save(tmp_path / "model")
    alohac.compile(small_cnn(), target="cortex-m4").save(tmp_path / "other")
    board = shutil.copytree(tmp_path / "other/test", tmp_path / "board")
    test = np.load(EXAMPLES / "digits_test.npz")
    (tmp_path / "classifier.c").write_text(blocks("microcontrollers.md", "c")[0])
    (tmp_path / "main.c").write_text(f"""
        #include "model.h"
        extern int8_t *const image;
        int start_classifier(void), classify(void);
        static const float pixels[] = {{{", ".join(map(str, test["x"][0].ravel()))}}};
        int main(void) {{
            for (int i = 0; i < 64; i++)
                image[i] = (int8_t)(pixels[i] / MODEL_INPUT_SCALE + MODEL_INPUT_ZERO_POINT);
            return start_classifier() || classify() != {test["y"][0]};
        }}""")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(firmware C)
        add_executable(firmware main.c classifier.c board/mps.c)
        target_compile_definitions(firmware PRIVATE BOARD_COUNTER=0 BOARD_MHZ=25)
        target_link_options(firmware PRIVATE -nostartfiles -T {board}/mps.ld
            -Wl,--defsym=board_ram=0x21000000,--defsym=board_ram_bytes=0x100000)
        {blocks("microcontrollers.md", "cmake")[0]}""")
    settings = {"SYSTEM_NAME": "Generic", "C_COMPILER": "arm-none-eabi-gcc", "C_FLAGS": f"{cpu} -O2 {WARNINGS}"}
    settings["TRY_COMPILE_TARGET_TYPE"] = "STATIC_LIBRARY"
    shell("cmake", *(f"-DCMAKE_{name}={value}" for name, value in settings.items()), "-B", "out", cwd=tmp_path)
    shell("cmake", "--build", "out", cwd=tmp_path)
    assert not re.search("malloc|sbrk", shell("arm-none-eabi-nm", tmp_path / "out/firmware"))
    shell(
        *[
            "qemu-system-arm",
            "-M",
            "mps2-an386",
            "-nographic",
            "-monitor",
            "none",
            "-semihosting",
            "-kernel",
            "out/firmware",
        ],
        cwd=tmp_path,
    )


@pytest.mark.parametrize("model", [small_cnn, recurrences])
def test_portable_integer_code_needs_no_float_on_a_cortex_m0(model, tmp_path):
    needs("arm-none-eabi-gcc")
    quantized(model(), "int8", io="quantized").save(tmp_path)
    make(tmp_path, "CC=arm-none-eabi-gcc", "AR=arm-none-eabi-ar", f"CFLAGS=-mcpu=cortex-m0 -O2 {WARNINGS}")
    assert not re.search(r"__aeabi_([fd]|\w+2[fd])", shell("arm-none-eabi-nm", tmp_path / "libmodel.a"))


@pytest.mark.parametrize("target", ["cortex-m7", "cortex-m55", "aarch64"])
def test_bench_counts_the_same_instructions_every_time(cli, target, tmp_path):
    needs_cpu(target)
    quantized(small_cnn(), "int8", target=target).save(tmp_path)
    first, second = (json.loads(cli("bench", tmp_path, "--json")[1]) for _ in range(2))
    assert first["instructions"] == pytest.approx(second["instructions"], abs=2)
    assert sum(step["instructions"] for step in first["steps"]) == pytest.approx(first["instructions"], rel=0.03)
    assert (first["method"], 0 < first["stack_bytes"] < 2048) == ("emulated", True)
    assert cli("verify", tmp_path)[0] == 0


def test_helium_also_builds_with_gcc(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "arm-none-eabi-gcc")
    check_exact(quantized(small_cnn(), "int4", target="cortex-m55", io="quantized"), tmp_path)


def test_a_missing_toolchain_is_named_with_its_package(cli, tmp_path, monkeypatch):
    alohac.compile(small_cnn(), target="cortex-m4").save(tmp_path / "project")
    (tmp_path / "make").symlink_to(shutil.which("make"))
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, error = cli("bench", tmp_path / "project")
    assert (status, "install gcc-arm-none-eabi" in error) == (2, True)


@pytest.mark.parametrize("target", ["c", "cortex-m4"])
def test_hot_tensors_and_weights_go_to_their_sections(target, tmp_path):
    (tmp_path / "board.yaml").write_text(blocks("microcontrollers.md", "yaml")[0])
    plain = alohac.compile(EXAMPLES / "digits.onnx", target=target, **DIGITS)
    build = alohac.compile(EXAMPLES / "digits.onnx", target=target, arch=tmp_path / "board.yaml", **DIGITS)
    check_exact(build, tmp_path / "out")
    sections = {entry["section"]: entry["bytes"] for entry in build.manifest["sections"]}
    assert (
        0 < sections[".dtcm"] <= 2048 and 12 * 16 * 9 < sections[".model_flash"] <= 3072 and sections[".qspi"] >= 2560
    )
    assert build.manifest["arena_bytes"] < plain.manifest["arena_bytes"]
    assert all(name in shell("size", "-A", tmp_path / "out/libmodel.a") for name in sections)


@pytest.mark.parametrize("target", ["host", "cortex-m55", "orlando"])
def test_weights_can_be_a_blob(target, tmp_path):
    build = check_c(small_cnn(), tmp_path, target, tolerance=0.01, weights_blob=True)
    assert "const float" not in (tmp_path / "model_weights.c").read_text()
    if target != "cortex-m55":
        assert_close([build(*inputs_for(small_cnn()))], reference(small_cnn(), inputs_for(small_cnn())), 0.01)
    alohac.compile(small_cnn(seed=1), target=target, weights_blob=True).save(tmp_path / "other")
    shutil.copy(tmp_path / "other/model_weights.bin", tmp_path)
    with pytest.raises(AssertionError, match="initialisation returned 3"):
        make(tmp_path, "check")


def test_a_flash_limit_takes_the_small_kernels_or_names_the_weights():
    needs_cpu("cortex-m4")
    builds = [alohac.compile(small_cnn(), target="cortex-m4", optimize=choice) for choice in ("speed", "flash")]
    fast, small = (flash_bytes(build._project) for build in builds)
    assert small < fast - 1000
    for limit, expected in ((fast, fast), (fast - 1, small)):
        assert flash_bytes(alohac.compile(small_cnn(), target="cortex-m4", flash_limit=limit)._project) == expected
    with pytest.raises(alohac.ConstraintError, match=rf"(?s)need {small:,} bytes.*7,800 bytes: 'gemm"):
        alohac.compile(small_cnn(), target="cortex-m4", flash_limit=small - 1)
