"""The operators of the graph level."""

from alohac.ir.ops.elementwise import Map
from alohac.ir.ops.fixed_recurrent import FixedRecurrent
from alohac.ir.ops.gather import Gather
from alohac.ir.ops.linear import Conv, Dense, Linear
from alohac.ir.ops.matmul import MatMul
from alohac.ir.ops.movement import Broadcast, Concat, Movement, Pad, Reshape, Slice, Transpose
from alohac.ir.ops.pool import Pool
from alohac.ir.ops.quantization import Dequantize, Quantize, Weights
from alohac.ir.ops.recurrent import Recurrent
from alohac.ir.ops.reduce import Reduce
from alohac.ir.ops.shift_conv import ShiftConv
from alohac.ir.ops.softmax import Softmax

__all__ = [
    "Broadcast",
    "Concat",
    "Conv",
    "Dense",
    "Dequantize",
    "FixedRecurrent",
    "Gather",
    "Linear",
    "Map",
    "MatMul",
    "Movement",
    "Pad",
    "Pool",
    "Quantize",
    "Recurrent",
    "Reduce",
    "Reshape",
    "ShiftConv",
    "Slice",
    "Softmax",
    "Transpose",
    "Weights",
]
