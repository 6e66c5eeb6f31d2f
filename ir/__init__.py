"""The intermediate representation: graph and schedule, their meaning, text form and ONNX import."""
