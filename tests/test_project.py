"""The generated folder, as a C programmer uses it."""

import json
import re
import shutil
import sys

import pytest
from models import random_cnn, small_cnn
from onnx_graph import OnnxGraph
from support import (
    PLATFORMS,
    SANITIZED,
    STRICT,
    assert_close,
    calibrated,
    check_c,
    inputs_for,
    make,
    needs,
    needs_cpu,
    on_accelerators,
    run_c,
    shell,
)

import alohac

HOSTILE_NAMES = [
    "*/ int x; /*",
    'quo"te\\',
    "line\nbreak",
    "int",
    "größe→",
    "??/",
    "$(shell false)",
    "{{ 1 }}",
    "a.b",
    "a_b",
]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def large_model():
    g = OnnxGraph()
    return g.model(g.dense(g.input(70, 1000), 1000, 600))


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("target", ["c", "x86-avx2", "x86-avx512", *PLATFORMS])
@pytest.mark.slow
def test_builds_without_warnings(target, compiler, tmp_path):
    needs(compiler)
    alohac.compile(small_cnn(), target=target, **on_accelerators(target)).save(tmp_path)
    make(tmp_path, f"CC={compiler}", f"CFLAGS=-O2 {STRICT}", "libmodel.a", "obj/selftest", "obj/tracer")
    needs_cpu(target)
    assert "self-test passed" in shell(tmp_path / "obj/selftest")


def test_the_self_test_notices_a_wrong_weight(tmp_path):
    alohac.compile(small_cnn()).save(tmp_path)
    weights = tmp_path / "model_weights.c"
    weights.write_text(re.sub(r"e-01f", "e+00f", weights.read_text(), count=9))
    with pytest.raises(AssertionError, match=r"FAILED.*output\[\d\] differs"):
        make(tmp_path, "check")


def test_the_sanitizer_notices_an_arena_that_is_too_small(tmp_path):
    build = alohac.compile(small_cnn())
    build.save(tmp_path)
    size, header = build.manifest["arena_bytes"], tmp_path / "model.h"
    header.write_text(header.read_text().replace(f"ARENA_BYTES {size}", f"ARENA_BYTES {size - 8}"))
    with pytest.raises(AssertionError, match="buffer-overflow"):
        make(tmp_path, f"CFLAGS={SANITIZED}", "check")


def test_two_models_link_into_a_cpp_program_with_tensors_at_odd_addresses(tmp_path):
    needs("g++")
    for name, factor in (("twice", 2.0), ("thrice", 3.0)):
        g = OnnxGraph()
        alohac.compile(g.model(g.Mul(g.input(35), factor)), target="host", name=name).save(tmp_path / name)
        make(tmp_path / name)
    (tmp_path / "main.cpp").write_text("""
        #include "thrice/thrice.h"
        #include "twice/twice.h"
        alignas(TWICE_ARENA_ALIGN) static char a[TWICE_ARENA_BYTES];
        alignas(THRICE_ARENA_ALIGN) static char b[THRICE_ARENA_BYTES];
        alignas(64) static float x[1 + 3 * TWICE_INPUT_SIZE];
        int main() {
            x[35] = 7;
            if (twice_init(a + 1) != 2 || twice_init(a) || thrice_init(b)) return 1;
            return twice_run(a, x + 1, x + 36) || thrice_run(b, x + 36, x + 71) || x[105] != 42 || x[35] != 7;
        }""")
    shell(
        "g++",
        "-Wall",
        "-Wextra",
        "-Werror",
        "main.cpp",
        "twice/libtwice.a",
        "thrice/libthrice.a",
        cwd=tmp_path,
    )
    shell(tmp_path / "a.out")


def test_the_library_has_no_heap_files_or_writable_globals(tmp_path):
    alohac.compile(random_cnn(0), name="net").save(tmp_path)
    make(tmp_path, "libnet.a", "shared")
    symbols = [line.split()[-2:] for line in shell("nm", tmp_path / "libnet.a").splitlines() if " " in line]
    assert {kind for kind, _ in symbols} <= set("TtRrU")
    foreign = {name for kind, name in symbols if kind in "TRU" and not name.startswith("net_")}
    assert foreign <= {"memcpy", "memmove", "memset", "_GLOBAL_OFFSET_TABLE_", "__stack_chk_fail"}
    exported = shell("nm", "--dynamic", "--defined-only", tmp_path / "libnet.so").split()[2::3]
    assert sorted(exported) == ["net_deinit", "net_init", "net_run"]


def test_large_weights_are_embedded_from_a_file(tmp_path):
    check_c(large_model(), tmp_path, flags=f"-O2 {STRICT}")
    assert (tmp_path / "model_weights.c").stat().st_size < 2000 < (tmp_path / "model_weights.bin").stat().st_size


@pytest.mark.parametrize(
    ("model", "target"), [(large_model, "host"), (small_cnn, "neuraghe"), (small_cnn, "snapdragon")]
)
def test_cmake_builds_a_moved_copy(model, target, tmp_path):
    needs("cmake")
    alohac.compile(model(), target=target).save(tmp_path / "first")
    moved = shutil.move(tmp_path / "first", tmp_path / "a folder")
    shutil.rmtree(moved / "source")
    shell("cmake", "-S", moved, "-B", tmp_path / "out")
    shell("cmake", "--build", tmp_path / "out")
    assert "100% tests passed" in shell("ctest", cwd=tmp_path / "out")


def test_any_tensor_name_compiles(tmp_path):
    g = OnnxGraph()
    outputs = [g.dense(g.input(1, 3, name=name), 3, 2) for name in HOSTILE_NAMES]
    for node, name in zip(g.nodes, HOSTILE_NAMES, strict=True):
        node.name = name
    outputs = [g.Relu(y, outputs=[f"{name}\\"]) for y, name in zip(outputs, HOSTILE_NAMES, strict=True)]
    check_c(g.model(*outputs), tmp_path)
    assert [port["name"] for port in json.loads((tmp_path / "manifest.json").read_text())["inputs"]] == HOSTILE_NAMES
    assert alohac.compile(tmp_path / "source/final.air").manifest["steps"][2]["name"] == "line\nbreak"


@pytest.mark.slow
def test_the_same_input_gives_the_same_bytes(cnn_file, tmp_path):
    for seed in "12":
        options = ("--target", "neuraghe", "--dump-ir", "-o", tmp_path / seed)
        shell("env", f"PYTHONHASHSEED={seed}", sys.executable, "-m", "alohac", cnn_file, *options)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_a_compile_replaces_only_its_own_files(tmp_path):
    alohac.compile(small_cnn(), target="neuraghe", dump_ir=True).save(tmp_path / "used")
    (tmp_path / "used/runtime/mine.c").write_text("keep")
    for folder in ("used", "fresh"):
        alohac.compile(small_cnn(), name="other").save(tmp_path / folder)
    assert contents(tmp_path / "used") == contents(tmp_path / "fresh") | {"runtime/mine.c": b"keep"}


@pytest.mark.parametrize("name", ["Makefile", "manifest.json", "runtime"])
def test_a_users_file_in_the_way_stops_the_compile(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(alohac.InputError, match=f"holds {name}, which alohac did not write"):
        alohac.compile(small_cnn()).save(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_changed_flags_rebuild(tmp_path):
    alohac.compile(small_cnn()).save(tmp_path)
    make(tmp_path)
    make(tmp_path, "CFLAGS=-DMODEL_TRACE=my_hook")
    assert "U my_hook" in shell("nm", tmp_path / "libmodel.a")


@pytest.mark.parametrize("calibrates", [False, True])
@pytest.mark.slow
def test_threads_change_no_result(calibrates, tmp_path):
    g = OnnxGraph()
    x = g.Relu(g.conv(g.input(2, 3, 40, 40), 3, 32, 3))
    x = g.Relu(g.conv(g.MaxPool(g.conv(x, 32, 32, 3), kernel_shape=[2, 2], strides=[2, 2]), 32, 32, 3, groups=32))
    model = g.model(g.Softmax(g.MatMul(g.conv(g.conv(x, 32, 96, 3, stride=2), 96, 96, 3), g.normal(10, 300))))
    options = {"target": "host"} | (calibrated(model) if calibrates else {})
    one, three = alohac.compile(model, **options), alohac.compile(model, threads=3, **options)
    (outputs,) = run_c(three, tmp_path, [inputs_for(model)])
    assert "ALOHAC_PARALLEL(3)" in (tmp_path / "model_kernels.c").read_text()
    assert "GOMP_parallel" in shell("nm", tmp_path / "libmodel.a")
    assert_close([*outputs, three(*inputs_for(model))], [one(*inputs_for(model))] * 2, 1e-5)
    with pytest.raises(alohac.InputError, match="needs an operating system"):
        alohac.compile(model, target="cortex-m4", threads=2)
