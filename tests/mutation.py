"""Damages ONNX files and IR text at random, and compiles the results under caps on memory and time."""

import multiprocessing
import random
import re
import resource
import signal
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

import alohac

MEMORY_BYTES, CPU_SECONDS = 6 * 2**30, 20  # beyond what the process has at the start; for each compile
INTEGERS = [0, 1, -1, 2, 3, -2, 7, 16, 255, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-40, 1e30, float("inf"), float("nan")]
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def _fields(message):
    for field, value in message.ListFields():
        if field.name not in ("doc_string", "producer_name", "value_info"):
            yield message, field
        if field.message_type and field.name != "value_info":
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner)


def _changed(rng, message, field, old, words):
    if field.name == "op_type":
        return rng.choice(OPERATORS)
    if field.name == "raw_data" and message.data_type == onnx.TensorProto.INT64 and len(old) >= 8:
        values = np.frombuffer(old[: len(old) // 8 * 8], np.int64).copy()
        values[rng.randrange(len(values))] = rng.choice(INTEGERS)
        return values.tobytes()
    if isinstance(old, bytes):
        return rng.choice([old[:-1], old[::-1], b"\xff" * len(old), b"linear"])
    if isinstance(old, str):
        return rng.choice(words)
    if isinstance(old, float):
        return rng.choice(FLOATS)
    is_small = field.cpp_type != FieldDescriptor.CPPTYPE_INT64
    return rng.randrange(1, 14 if field.enum_type else 30) if is_small else rng.choice([*INTEGERS, old ^ 1, old // 2])


def mutated_model(rng, contents):
    if rng.random() < 0.1:
        damaged = bytearray(contents)
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        return bytes(damaged[: rng.choice([None, None, rng.randrange(len(damaged))])])
    model = onnx.ModelProto.FromString(contents)
    words = ["", "*/\n", *(name for node in model.graph.node for name in (*node.input, *node.output))]
    for _ in range(rng.choice([1, 1, 2, 3])):
        message, field = rng.choice(list(_fields(model)))
        value = getattr(message, field.name)
        if field.is_repeated:
            at = rng.randrange(len(value))
            if rng.random() < 0.2:
                value.append(value[at])
            elif field.message_type or rng.random() < 0.2:
                del value[at]
            else:
                value[at] = _changed(rng, message, field, value[at], words)
        elif field.message_type:
            message.ClearField(field.name)
        else:
            setattr(message, field.name, _changed(rng, message, field, value, words))
    return model.SerializeToString()


def _kind(token):
    return "number" if token.lstrip("-")[:1].isdigit() else "word" if token[0].isalpha() else token[0]


def mutated_text(rng, contents):
    text = contents.decode()
    if rng.random() < 0.15:
        lines = text.splitlines()
        line = lines.pop(rng.randrange(len(lines)))
        lines[(at := rng.randrange(len(lines))) : at] = [line] * rng.randrange(3)
        return "\n".join(lines).encode()
    tokens = list(re.finditer(r'"[^"\n]*"|-?\d+(\.\d+)?(?!\w)|[%&@$]?\w+', text))
    old = rng.choice(tokens)
    others = [token[0] for token in tokens if _kind(token[0]) == _kind(old[0]) or rng.random() < 0.02]
    new = rng.choice(INTEGERS + FLOATS if _kind(old[0]) == "number" and rng.random() < 0.6 else others)
    return f"{text[: old.start()]}{new}{text[old.end() :]}".encode()


def _too_slow(*_):
    raise TimeoutError(f"more than {CPU_SECONDS} s")


def _compile_mutants(paths, seeds, then):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_BYTES, resource.RLIM_INFINITY))
    signal.signal(signal.SIGPROF, _too_slow)
    ends = []
    for seed in seeds:
        path = (rng := random.Random(seed)).choice(paths)
        mutant = path.with_stem("mutant")
        mutant.write_bytes((mutated_text if path.suffix == ".air" else mutated_model)(rng, path.read_bytes()))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            then(alohac.compile(mutant))
            ends.append("compiled")
        except alohac.AlohacError:
            ends.append("refused")
        except Exception:
            ends.append(f"seed {seed} of {path.name}:\n{traceback.format_exc(-4)}")
    signal.setitimer(signal.ITIMER_PROF, 0)
    return ends


def ends_of_mutants(paths, seeds, then=id):
    """For each seed "compiled", "refused" or a traceback. `then` is given each build."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_compile_mutants, paths, seeds, then).result()
