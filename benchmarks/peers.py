"""Each runtime at its best, with its buffers bound once."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from pathlib import Path

import numpy as np
import onnx
from onnx_forms import qdq_forms

import alohac
from alohac.ir.errors import IRError
from alohac.ir.graph import Graph
from alohac.passes.quantize.marks import is_quantized

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass
class Contender:
    run: Callable  # one inference
    outputs: Callable  # loads the input, runs, and returns the outputs
    remark: str = ""


@dataclass
class Job:
    """What every runtime is given."""

    path: Path
    graph: Graph
    inputs: list
    threads: int

    @cached_property
    def forms(self):
        return qdq_forms(onnx.load(self.path)) if is_quantized(self.graph) else {}


def ours(path, inputs, reloads=False, **options):
    """A run overwrites its inputs. If its time depends on them, `reloads` copies them in again, on the clock."""
    build = alohac.compile(path, **options)
    native, reloads = build.native, reloads or any(step["kernel"] == "sparse" for step in build.manifest["steps"])
    ports = [port for port in build.manifest["outputs"] if "counts" not in port]

    def reload_and_run():
        for view, array in zip(native.inputs, inputs, strict=True):
            view[...] = array
        native.run()

    def outputs():
        pairs = zip(native.infer(inputs, {}), ports, strict=True)
        return [(y.astype(np.float32) - port.get("zero_point", 0)) * port.get("scale", 1) for y, port in pairs]

    return Contender(reload_and_run if reloads else native.run, outputs)


def onnxruntime(model, inputs, threads=1, settings=None, sizes=None, optimizes=True):
    """`model` is a path, or a file's contents. `sizes` fixes its named dimensions."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    if not optimizes:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    for key, value in (settings or {}).items():
        options.add_session_config_entry(key, value)
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    binding, outputs = session.io_binding(), session.run(None, feeds)
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for port, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def run():
        session.run_with_iobinding(binding)

    return Contender(run, lambda: run() or outputs)


def openvino(model, inputs, threads):
    import openvino as ov

    core = ov.Core()
    network = core.read_model(model)
    if network.is_dynamic():
        network.reshape({index: ov.PartialShape(array.shape) for index, array in enumerate(inputs)})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    settings["ENABLE_CPU_PINNING"] = threads > 1  # a single thread stays free to leave a busy core, as the others' is
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    for index, array in enumerate(inputs):
        request.set_input_tensor(index, ov.Tensor(array))

    def outputs():
        request.infer()
        return [tensor.data for tensor in request.output_tensors]

    return Contender(lambda: request.infer(share_outputs=True), outputs)


def litert(contents, inputs, threads):
    """Takes and gives floats, which it converts off the clock where the file has integers."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=contents, num_threads=threads)
    interpreter.allocate_tensors()
    input_ports, output_ports = interpreter.get_input_details(), interpreter.get_output_details()

    def stored(array, port):
        scale, zero = port["quantization"]
        return np.clip(np.rint(array / scale) + zero, -128, 127) if scale else array

    def outputs():
        for port, array in zip(input_ports, arrays, strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        return [
            (interpreter.get_tensor(port["index"]).astype(np.float32) - port["quantization"][1])
            * (port["quantization"][0] or 1)
            for port in output_ports
        ]

    arrays = [stored(x, port).astype(port["dtype"], "C") for x, port in zip(inputs, input_ports, strict=True)]
    left = ", ".join(outside_xnnpack(interpreter._get_ops_details(), output_ports))
    return Contender(interpreter.invoke, outputs, left and f"XNNPACK does not take {left}")


def outside_xnnpack(operators, output_ports):
    """The list of operators keeps those that were delegated, and ends with the delegate's own."""
    needed, left = {port["index"] for port in output_ports}, set()
    producers = {tensor: operator for operator in operators for tensor in operator["outputs"]}
    while needed:
        if operator := producers.pop(needed.pop(), None):
            needed.update(operator["inputs"])
            left.add(operator["op_name"])
    return sorted(left - {"DELEGATE"})


def with_tails(contender, tails):
    """Each output goes through its list of functions, off the clock."""

    def outputs():
        return [applied(tail, y) for y, tail in zip(contender.outputs(), tails, strict=True)]

    return Contender(contender.run, outputs, contender.remark)


def applied(functions, array):
    return reduce(lambda x, function: function(x), functions, array)


def on_form(peer, form, job, **options):
    graph, formats = form.model.graph, form.formats
    constants = {tensor.name for tensor in graph.initializer}
    names = [port.name for port in graph.input if port.name not in constants]
    inputs = [formats[name].quantize(x) if name in formats else x for name, x in zip(names, job.inputs, strict=True)]
    tails = [[formats[port.name].dequantize] if port.name in formats else [] for port in graph.output]
    return with_tails(peer(form.model.SerializeToString(), inputs, job.threads, **options), tails)


def onnxruntime_forms(job):
    declared = {port.name: port.type.tensor_type for port in onnx.load(job.path, load_external_data=False).graph.input}
    sizes = {
        dimension.dim_param: size
        for port in job.graph.inputs
        for dimension, size in zip(declared[port.name].shape.dim, port.value.shape, strict=False)
        if dimension.dim_param
    }
    forms = {name: partial(on_form, onnxruntime, form, job, sizes=sizes) for name, form in job.forms.items()}
    if not forms:
        return {"": partial(onnxruntime, job.path, job.inputs, job.threads, sizes=sizes)}
    return forms | {"int8, kept signed": partial(forms["int8"], settings={"session.qdqisint8allowed": "1"})}


def openvino_forms(job):
    forms = {name: partial(on_form, openvino, form, job) for name, form in job.forms.items()}
    return forms or {"": partial(openvino, job.path, job.inputs, job.threads)}


def on_conversion(job):
    from tflite_converter import convert

    try:
        converted = convert(job.graph)
    except IRError as error:
        raise IRError(f"the converter {error}") from None
    inputs = [applied(functions, x) for functions, x in zip(converted.before, job.inputs, strict=True)]
    return with_tails(litert(converted.contents, inputs, job.threads), converted.after)


def litert_forms(job):
    forms, beside = {"converted": partial(on_conversion, job)}, job.path.with_suffix(".tflite")
    if beside.exists():
        forms["given"] = partial(litert, beside.read_bytes(), job.inputs, job.threads)
    return forms


def installed():
    """For each peer, a function of a job that names the ways to run it, each with a function that sets it up."""
    peers = (
        ("onnxruntime", "onnxruntime", onnxruntime_forms),
        ("OpenVINO", "openvino", openvino_forms),
        ("LiteRT", "ai_edge_litert", litert_forms),
    )
    return {name: forms for name, module, forms in peers if importlib.util.find_spec(module)}
