"""Each runtime at its best on one thread, with its buffers bound once."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import alohac

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass
class Contender:
    run: Callable  # one inference
    outputs: Callable  # loads the input, runs, and returns the outputs


def ours(path, inputs, reloads=False, **options):
    """A run overwrites its inputs. If its time depends on them, `reloads` copies them in again, on the clock."""
    build = alohac.compile(path, **options)
    native = build.native
    ports = [port for port in build.manifest["outputs"] if "counts" not in port]

    def reload_and_run():
        for view, array in zip(native.inputs, inputs, strict=True):
            view[...] = array
        native.run()

    def outputs():
        pairs = zip(native.infer(inputs, {}), ports, strict=True)
        return [(y.astype(np.float32) - port.get("zero_point", 0)) * port.get("scale", 1) for y, port in pairs]

    return Contender(reload_and_run if reloads else native.run, outputs)


def onnxruntime(path, inputs):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    binding, outputs = session.io_binding(), session.run(None, feeds)
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for port, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def run():
        session.run_with_iobinding(binding)

    return Contender(run, lambda: run() or outputs)


def openvino(path, inputs):
    import openvino as ov

    settings = {"INFERENCE_NUM_THREADS": 1, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    for index, array in enumerate(inputs):
        request.set_input_tensor(index, ov.Tensor(array))

    def outputs():
        request.infer()
        return [tensor.data for tensor in request.output_tensors]

    return Contender(lambda: request.infer(share_outputs=True), outputs)


def litert(path, inputs):
    """Takes the `.tflite` file beside the ONNX file, and converts at its ends if those are integers."""
    from ai_edge_litert.interpreter import Interpreter

    if not path.with_suffix(".tflite").exists():
        return None
    interpreter = Interpreter(str(path.with_suffix(".tflite")), num_threads=1)
    interpreter.allocate_tensors()

    def outputs():
        for port, array in zip(interpreter.get_input_details(), inputs, strict=True):
            scale, zero = port["quantization"]
            stored = np.clip(np.rint(array / scale) + zero, -128, 127) if scale else array
            interpreter.set_tensor(port["index"], stored.astype(port["dtype"]))
        interpreter.invoke()
        return [
            (interpreter.get_tensor(port["index"]).astype(np.float32) - port["quantization"][1])
            * (port["quantization"][0] or 1)
            for port in interpreter.get_output_details()
        ]

    return Contender(interpreter.invoke, outputs)


def write_tflite_relu(path):
    """The smallest model, whose time is the cost of a call."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    tensors = [schema.TensorT(shape=[1, 1], name=name) for name in "xy"]
    graph = schema.SubGraphT(tensors, [0], [1], [schema.OperatorT(inputs=[0], outputs=[1])])
    relu = schema.BuiltinOperator.RELU
    code = schema.OperatorCodeT(deprecatedBuiltinCode=relu, builtinCode=relu)
    builder = flatbuffers.Builder()
    builder.Finish(schema.ModelT(3, [code], [graph], buffers=[schema.BufferT()]).Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


def installed():
    modules = {onnxruntime: "onnxruntime", openvino: "openvino", litert: "ai_edge_litert"}
    return [peer for peer, module in modules.items() if importlib.util.find_spec(module)]
