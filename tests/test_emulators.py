"""Each emulator refuses what its hardware would. Every case edits a project that passes, to make one illegal call."""

import re
import shutil
from functools import cache

import pytest
from onnx_graph import OnnxGraph
from support import calibrated, make, on_accelerators

import alohac

WRONG = "differs"
CASES = {
    "neuraghe": [
        (r"stride\[\] = \{1, 1\}", "stride[] = {3, 3}", "strides must be 1, 2 or 4"),
        (r"pad\[\] = \{1, 1\}", "pad[] = {2, 2}", "padding must be none or half"),
        (r"in_s\[\] = \{12", "in_s[] = {11", "channels differ"),
        (r"(convolution_hw\(state->conv, AT\(int16_t, )ddr_memory", r"\1arena", "must lie in neu_DDRmalloc memory"),
        (r"(neu_open\(state, \d+, )", r"\g<1>(1 << 28) + ", "shared memory is full"),
        (r"(state->jobs\[0\] = convolution_hw)", r"for (int i = 0; i < 16; i++) \1", "job slots are in use"),
        (r"(?m)^ +(if \(convolution_wait)", r"state->weights[0]++; \1", "changed while it was running"),
        (r"(?m)^ +if \(convolution_wait.*", "", WRONG),
        (r"start_fclk.*", "", "clock is stopped"),
    ],
    "orlando": [
        (r"(?s)\{3, 3\}(.*?)\{1, 1, 1, 1\}", r"{3, 12}\1{1, 5, 1, 5}", "kernel is too large"),
        (r"\.kernel = ", ".depthwise = true, .kernel = ", "depthwise"),
        (r"sizeof sram0_memory", "1 << 21", "overflow their bank"),
        (r"(if \(!ExecuteConv.*)", r"\1 \1", "same epoch|busy"),
        (r"(ExecuteConv.*\s+)if \(!WaitEpoch.*", r"\1", f"{WRONG}|same epoch|busy"),
        (r"PowerUnits\(ORLANDO_CA\(0\), true\);", "", "unit is switched off"),
        (r"PowerBank\(16, true\);", "", "bank that is switched off"),
        (r"1175, 1100", "1175, 575", "voltage does not allow"),
    ],
    "selene": [
        (r"\[HLSINF_SW\] = 1", "[HLSINF_SW] = 3", "stride must be 1 or 2"),
        (r"\[HLSINF_W_IN\] = 8", "[HLSINF_W_IN] = 2000", "wider than WMAX"),
        (r"\[HLSINF_I\] = 8", "[HLSINF_I] = 7", "whole blocks"),
        (r"(\[HLSINF_PTR_BIAS\] = )", r"\g<1>100000 + ", "must lie in a SAF buffer"),
        (r"(selene_open\(state, )", r"\g<1>(1 << 30) + ", "shared memory is full"),
        (r"\[HLSINF_ENABLE_SHIFT\]", "[HLSINF_ENABLE_STM]", "lacks that stage"),
        (r"if \(!SAF_bufferGetItem.*", "", WRONG),
    ],
    "arc-mli": [
        (r"k3x3_str1_krnpad", "k5x5_str1_krnpad", "specialisation is for another"),
        (r"\.padding_left = 1", ".padding_left = 3", "smaller than the kernel"),
        (r"(in = MLI_TENSOR\(.*, 3, )8, 8, 8\)", r"\g<1>4, 16, 8)", "weights do not fit"),
        (r"(out = MLI_TENSOR\(AT\([^)]*\), )\d+", r"\g<1>10", "capacity is too small"),
        (r"(in = MLI_TENSOR\()AT\([^)]*\)", r"\1arena", "outside the XY memories"),
        (r"sizeof xccm_memory", "1 << 17", "overflow their bank"),
        (r"(bias = MLI_TENSOR\(.*FX_16, )\d+", r"\g<1>60", "bias is finer"),
    ],
    "snapdragon": [
        (r"dsp_invoke\(state->dsp, 0\)", "dsp_invoke(state->dsp, 99)", "no such method"),
        (r"(DSP_MODULE\(model_dsp\), )", r"\g<1>(1 << 30) + ", "shared memory is full"),
        (r"(if \(dsp_invoke)", r"for (int i = 0; i < 65; i++) \1", "queue is full"),
        (r"(?m)^ +if \(dsp_wait.*", "", WRONG),
        (r"dsp_power\(state->dsp, true\);", "", "switched off"),
        (r"dsp_clock\(state->dsp, 1200", "dsp_clock(state->dsp, 2000", "cannot run so fast"),
    ],
    "snapdragon in float": [
        (r"\(size_t\[\]\)\{\d+", "(size_t[]){0", "needs work items"),
        (r"(\(void \*\[\]\)\{AT\(float, )gpu_memory", r"\1arena", "must point into the shared memory"),
        (r"(gpu_open\(&model_gpu, )", r"\g<1>(1 << 30) + ", "shared memory is full"),
        (r"(?m)^ +if \(gpu_finish.*", "", WRONG),
    ],
}


@pytest.fixture(scope="module")
def passing_project(tmp_path_factory):
    @cache
    def built(name):
        g, folder = OnnxGraph(), tmp_path_factory.mktemp("project")
        x = g.Relu(g.conv(g.Relu(g.conv(g.input(1, 8, 8, 8), 8, 12, 3)), 12, 8, 3))
        model = g.model(g.dense(g.Flatten(x), 512, 6))
        options = on_accelerators(target := name.split()[0]) | ({} if "float" in name else calibrated(model))
        alohac.compile(model, target=target, **options).save(folder)
        assert "self-test passed" in make(folder, "CFLAGS=-O0", "check")
        return folder

    return built


@pytest.mark.parametrize(
    ("name", "pattern", "new", "complaint"), [(name, *case) for name in CASES for case in CASES[name]]
)
def test_an_illegal_call_is_refused(name, pattern, new, complaint, passing_project, tmp_path):
    source = shutil.copytree(passing_project(name), tmp_path / "project") / "model.c"
    edited, count = re.subn(pattern, new, source.read_text())
    assert count
    source.write_text(edited)
    with pytest.raises(AssertionError, match=complaint):
        make(source.parent, "CFLAGS=-O0", "check")
