"""Graph IR to ONNX, with marked rounding as QuantizeLinear and DequantizeLinear nodes."""

from alohac.ir.onnx_export.operators import export_model

__all__ = ["export_model"]
