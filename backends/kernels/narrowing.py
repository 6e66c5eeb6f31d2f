"""Stores four vectors of results as bytes at once, where saturating packs do the last steps of an expression."""

from collections.abc import Sequence
from dataclasses import dataclass

from alohac.backends.emit.code import Code, Index, address
from alohac.backends.kernels.isa import InstructionSet
from alohac.ir.expr import Call, Expr, Literal, call, integer
from alohac.ir.types import DTYPE_NAMES, I8, I32, U8, DType, integer_range
from alohac.passes.quantize.fixed_point import peel_clamps

GROUP = 4
_MAX_SHIFT = 7  # after which a sum that saturates in 16 bits still saturates a byte


@dataclass(frozen=True)
class Narrowing:
    """An expression as `wide`, then a rounding shift, a zero point, and saturation."""

    wide: Expr
    dtype: DType
    lanes: int
    shift: int = 0
    zero_point: int = 0

    @classmethod
    def of(cls, isa: InstructionSet, expr: Expr, dtypes: Sequence[DType]) -> "Narrowing | None":
        dtype = expr.infer(dtypes)
        if not (
            isa.packs_bytes and dtype in (I8, U8) and isinstance(expr, Call) and expr.function == DTYPE_NAMES[dtype]
        ):
            return None
        (wide, low, high), (lowest, highest) = peel_clamps(expr.arguments[0]), integer_range(dtype)
        if wide.infer(dtypes) != I32:
            return None
        match wide:
            case Call("shift_right", (Call("add", (sums, Literal(offset))), Literal(shift))):
                zero_point, half = divmod(int(offset), 1 << int(shift) % 32)
                if (
                    (low, high) == (lowest, highest)
                    and shift <= _MAX_SHIFT
                    and 2 * half == 2**shift
                    and low <= zero_point <= high
                ):
                    return cls(sums, dtype, isa.lanes, int(shift), zero_point)
        for function, limit, own in (("max", low, lowest), ("min", high, highest)):
            wide = call(function, wide, integer(int(limit))) if lowest <= limit <= highest and limit != own else wide
        return cls(wide, dtype, isa.lanes)

    def store(self, code: Code, pointer: str, vectors: Sequence[tuple[str, int, int]]) -> None:
        """Each vector is the text of its `wide` value, its index, and its number of elements."""
        for first in range(0, len(vectors), GROUP):
            values, indices, counts = zip(*vectors[first : first + GROUP], strict=True)
            names = [f"r{number}" for number in range(len(values))]
            runs: list[list[int]] = []  # the first vector of each, and its bytes
            for number, (index, count) in enumerate(zip(indices, counts, strict=True)):
                start, nbytes = runs[-1] if runs else (1, 0)
                is_next = (
                    nbytes == (number - start) * self.lanes and index == indices[start] + nbytes if runs else False
                )
                if is_next and start % 2 == 0 and count == self.lanes and (number != 2 or counts[3:] == (self.lanes,)):
                    runs[-1][1] += count
                else:
                    runs.append([number, count])
            with code.block():
                code.row([f"const vi32 {name} = {value};" for name, value in zip(names, values, strict=True)])
                four = ", ".join([*names, *names[-1:] * GROUP][:GROUP])
                code.line(
                    f"const vi32 bytes = vi32_pack_{DTYPE_NAMES[self.dtype]}({four}, {self.shift}, {self.zero_point});"
                )
                code.row(
                    [
                        f"vi32_store_bytes({address(pointer, Index(offset=indices[at]))}, bytes, {at}, {n});"
                        for at, n in runs
                    ]
                )
