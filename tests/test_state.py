"""Streaming models, whose state stays in place between calls."""

import numpy as np
import onnx
import pytest
from onnx_graph import OnnxGraph
from support import SANITIZED, assert_close, inputs_for, make, on_accelerators, reference, shell

import alohac

STATES = {name: f"{name}_out" for name in ("hidden", "window", "ping", "pong", "total", "same")}


def streaming():
    """States of every kind: recurrent, shifted, swapped, added to in place but read later, and unchanged."""
    g = OnnxGraph()
    x, hidden, window = g.input(1, 4, 1, 6), g.input(1, 1, 8, name="hidden"), g.input(1, 4, 3, 6, name="window")
    ping, pong, total, same = (g.input(1, 8, name=name) for name in ("ping", "pong", "total", "same"))
    frames = g.Concat(window, x, axis=2)
    g.Slice(frames, [1], [4], [2], outputs=["window_out"])
    features = g.Reshape(g.Relu(g.conv(frames, 4, 4, 3)), [1, 1, 96])
    g.GRU(
        features,
        g.normal(1, 24, 96, scale=0.1),
        g.normal(1, 24, 8),
        "",
        "",
        hidden,
        hidden_size=8,
        outputs=["", "hidden_out"],
    )
    new = g.Reshape("hidden_out", [1, 8])
    g.Add(total, new, outputs=["total_out"])
    g.Identity(pong, outputs=["ping_out"])
    g.Add(ping, new, outputs=["pong_out"])
    g.Identity(same, outputs=["same_out"])
    return g.model(g.Sum(g.dense("total_out", 8, 8), total, "pong_out", pong, outputs=["y"]), *STATES.values())


def expected_stream(model, count=6):
    frames, states, outputs = [], [np.zeros_like(x) for x in inputs_for(model)[1:]], []
    for seed in range(count):
        frames.append(inputs_for(model, seed)[0])
        y, *states = reference(model, [frames[-1], *states])
        outputs.append(y)
    return frames, outputs


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"target": "host"}, 1e-4),
        ({"optimize": "ram"}, 1e-4),
        ({"target": "snapdragon"}, 1e-4),
        ({"target": "neuraghe"}, 0.01),
    ],
)
def test_python_calls_carry_the_state(options, tolerance):
    frames, expected = expected_stream(model := streaming())
    build = alohac.compile(model, state=STATES, **options, **on_accelerators(options.get("target")))
    for _ in range(2):
        assert_close(list(map(build, frames)), expected, tolerance)
        assert build.native.states["hidden"].any()
        build.reset()


def test_one_pointer_serves_as_input_and_output(tmp_path):
    frames, expected = expected_stream(model := streaming())
    alohac.compile(model, state=STATES).save(tmp_path)
    numbers = ", ".join(map(str, np.ravel(frames).tolist()))
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "model.h"
        static _Alignas(MODEL_ARENA_ALIGN) unsigned char arena[MODEL_ARENA_BYTES];
        static float frames[] = {{{numbers}}}, h[8], w[72], a[8], b[8], t[8], s[8], y[8];
        int main(void) {{
            if (model_init(arena)) return 1;
            for (int i = 0; i < {len(frames)}; i++) {{
                if (model_run(arena, frames + 24 * i, h, w, a, b, t, s, y, h, w, a, b, t, s)) return 1;
                for (int k = 0; k < 8; k++) printf("%.9g ", y[k]);
            }}
        }}""")
    make(tmp_path, "check", f"CFLAGS={SANITIZED}")
    shell("cc", "-fsanitize=address,undefined", "main.c", "libmodel.a", "-lm", "-o", "main", cwd=tmp_path)
    assert_close([np.float32(shell(tmp_path / "main").split())], [np.ravel(expected)])


def test_samples_are_frames_for_run_verify_and_calibrate(cli, tmp_path):
    frames, expected = expected_stream(model := streaming(), 30)
    onnx.save(model, path := tmp_path / "m.onnx")
    np.save(data := tmp_path / "frames.npy", frames)
    flags = [word for pair in STATES.items() for word in ("--state", "=".join(pair))]
    for more, tolerance in (([], 1e-4), (["--calibrate", data], 0.1)):
        out = tmp_path / "out"
        assert cli(path, *flags, *more, "-o", out)[0] == 0
        assert (
            cli("run", out, "--data", data, "-o", tmp_path / "y.npz")[0] == cli("verify", out, "--data", data)[0] == 0
        )
        assert_close([np.load(tmp_path / "y.npz")["y"]], [np.stack(expected)], tolerance)


def test_a_cache_is_updated_in_its_place():
    g = OnnxGraph(opset=24)
    cache, row, at = g.input(1, 2, 500, 16, name="cache"), g.input(1, 2, 1, 16), g.input(1, dtype=np.int64)
    g.TensorScatter(cache, row, at, outputs=["new"])
    build = alohac.compile(g.model(g.ReduceSum("new", [2]), "new"), state={"cache": "new"})
    assert build.manifest["arena_bytes"] < 1.05 * 4 * 2 * 500 * 16
    assert [build(np.full((1, 2, 1, 16), n), [n]).max() for n in (1, 2, 3, 2)] == [1, 3, 6, 6]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"nothing": "y"}, "the inputs are"),
        ({"hidden": "nothing"}, "the outputs are"),
        ({"hidden": "y"}, "must keep its type"),
    ],
)
def test_a_wrong_pair_is_refused(state, message):
    with pytest.raises(alohac.InputError, match=message):
        alohac.compile(streaming(), state=state)
