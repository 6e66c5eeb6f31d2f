"""The kernels of a CPU core, in order of preference."""

from typing import Any

from alohac.backends.kernel import FunctionKernel
from alohac.backends.kernels.conv import ConvKernel
from alohac.backends.kernels.depthwise import DepthwiseKernel, PoolKernel
from alohac.backends.kernels.dots import DotsKernel
from alohac.backends.kernels.elementwise import MapKernel
from alohac.backends.kernels.forest import ForestKernel
from alohac.backends.kernels.indexing import CumulateKernel, ScatterKernel, SortKernel
from alohac.backends.kernels.isa import SCALAR, GeneratedKernel, InstructionSet, PricedKernel
from alohac.backends.kernels.matmul import MatMulKernel
from alohac.backends.kernels.movement import CopyKernel, GatherKernel
from alohac.backends.kernels.packing import PackingConvKernel, PackingDepthwiseKernel
from alohac.backends.kernels.recurrent import RecurrentKernel
from alohac.backends.kernels.reduce import ReduceKernel
from alohac.backends.kernels.reference import (
    ReferenceConv,
    ReferenceMatMul,
    ReferencePool,
    ReferenceRecurrent,
    ReferenceSoftmax,
)
from alohac.backends.kernels.regions import RegionPoolKernel
from alohac.backends.kernels.rowwise import RowwiseKernel
from alohac.backends.kernels.sliding import SlidingKernel
from alohac.backends.kernels.softmax import SoftmaxKernel
from alohac.backends.kernels.sparse import SparseKernel
from alohac.backends.kernels.winograd import WinogradKernel
from alohac.ir.architecture import Core

_DEFAULT_CACHE_BYTES = 256 * 1024


def cpu_kernels(core: Core, isa: InstructionSet | None) -> list[FunctionKernel[Any]]:
    """Without an instruction set, the plain reference loops, which integer pools and recurrent layers lack."""
    cache_bytes = core.cache_size or core.local_memory_size or _DEFAULT_CACHE_BYTES
    generated: tuple[type[GeneratedKernel[Any]], ...] = (
        *[SlidingKernel] * bool(isa and isa.packs_bytes),
        DepthwiseKernel,
        *[WinogradKernel, SparseKernel] * bool(isa and isa.has_large_caches),
        ConvKernel,
        PackingDepthwiseKernel,
        PackingConvKernel,
        DotsKernel,
        MatMulKernel,
        PoolKernel,
        SoftmaxKernel,
        RowwiseKernel,
        RecurrentKernel,
    )
    plain: tuple[type[PricedKernel[Any]], ...] = (
        CopyKernel,
        GatherKernel,
        ScatterKernel,
        CumulateKernel,
        SortKernel,
        RegionPoolKernel,
        ForestKernel,
        ReferenceConv,
        ReferenceMatMul,
        ReferencePool,
        ReferenceSoftmax,
        ReferenceRecurrent,
    )
    return [
        MapKernel(core.name, isa),
        ReduceKernel(core.name, isa),
        *(kernel(core.name, isa, cache_bytes) for kernel in generated if isa),
        *(kernel(core.name, isa) for kernel in plain),
        *(kernel(core.name, SCALAR, cache_bytes) for kernel in (PoolKernel, RecurrentKernel) if isa is None),
    ]
