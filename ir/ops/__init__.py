"""The operators of the graph level."""

from alohac.ir.ops.blocked_conv import BlockedConv
from alohac.ir.ops.cumulate import Cumulate
from alohac.ir.ops.elementwise import Map
from alohac.ir.ops.engine_conv import EngineConv
from alohac.ir.ops.fixed_conv import FixedConv
from alohac.ir.ops.fixed_recurrent import FixedRecurrent
from alohac.ir.ops.forest import Forest
from alohac.ir.ops.gather import Gather
from alohac.ir.ops.linear import Conv, Dense, Linear
from alohac.ir.ops.loop import Loop
from alohac.ir.ops.matmul import MatMul
from alohac.ir.ops.movement import Broadcast, Concat, Movement, Pad, Reshape, Slice, Transpose
from alohac.ir.ops.pool import Pool
from alohac.ir.ops.quantization import Dequantize, Quantize, Weights
from alohac.ir.ops.recurrent import Recurrent
from alohac.ir.ops.reduce import Reduce
from alohac.ir.ops.regions import RegionPool
from alohac.ir.ops.rowwise import Rowwise
from alohac.ir.ops.scatter import Scatter
from alohac.ir.ops.selection import NonZero, Suppress
from alohac.ir.ops.shift_conv import ShiftConv
from alohac.ir.ops.shift_recurrent import ShiftRecurrent
from alohac.ir.ops.softmax import Softmax
from alohac.ir.ops.sort import Sort
from alohac.ir.ops.strided import Strided, StridedMatMul

__all__ = [
    "BlockedConv",
    "Broadcast",
    "Concat",
    "Conv",
    "Cumulate",
    "Dense",
    "Dequantize",
    "EngineConv",
    "FixedConv",
    "FixedRecurrent",
    "Forest",
    "Gather",
    "Linear",
    "Loop",
    "Map",
    "MatMul",
    "Movement",
    "NonZero",
    "Pad",
    "Pool",
    "Quantize",
    "Recurrent",
    "Reduce",
    "RegionPool",
    "Reshape",
    "Rowwise",
    "Scatter",
    "ShiftConv",
    "ShiftRecurrent",
    "Slice",
    "Softmax",
    "Sort",
    "Strided",
    "StridedMatMul",
    "Suppress",
    "Transpose",
    "Weights",
]
