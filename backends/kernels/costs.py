"""What generated code costs. A kernel counts its `Work` from shapes alone, and an instruction set prices it."""

from collections.abc import Mapping
from functools import lru_cache

from alohac.ir.expr import Call, Expr, Literal, Lookup
from alohac.ir.types import DTYPES, DType

# Instructions, or packets for HVX, fitted by `benchmarks/cpu_costs.py --fit`. The first column is not fitted,
# and serves every other instruction set. Terms that occur together share their price loosely, so only sums mean much.
# A term counts vectors, except for these:
#   call, tile, loop, round, window_row   control: a function, a register tile, a loop and its rounds, a window's row
#   dot                                   one of the `Dot.instructions` of a product
#   *_stream                              a load of weights that only one pixel uses
#   byte_*, unaligned_input, partial      more for a load that widens bytes, is unaligned, or has only some lanes
#   *_spill, carried                      in each step, a register too few, or a move that the compiler adds
#   gate                                  more for a recurrent layer's integer product
#   lookup, scalar                        one lane of a table look-up; one plain C operation
#   memcpy, byte                          a call of the C library, and a byte that it copies
# fmt: off
COLUMNS = ("default", "neon", "neon64", "hvx", "scalar", "dsp", "helium", "neon64-dotprod", "rvv", "scalar-arm")
PRICES: dict[str, tuple[float, ...]] = {
    "call":            (   20,    15,  5.97,    33,    32,    41,    34,   7.3,    29,    20),
    "tile":            (    6,  3.35,  4.52,   1.2,  2.68,  8.01,  8.69,  4.54,   1.2,    12),
    "loop":            (    4,  7.69,  8.12,   0.8,  8.28,  9.61,   0.8,  8.33,   0.8,  8.84),
    "round":           (    3,   0.6,  1.97,   0.6,  1.64,  1.55,  1.27,  1.75,  1.09,   1.9),
    "window_row":      (    4,   3.9,  7.19,    21,  5.04,  4.06,  7.04,     8,  9.86,  4.82),
    "float_product":   (    1,  1.24,  1.11,     1,  0.72,  0.83,  1.56,  1.09,  1.02,  0.93),
    "float_input":     (    1,  1.39,  1.15,     1,  1.99,   1.7,  0.61,  1.29,   2.3,   1.4),
    "float_load":      (    1,  2.01,  0.79,     1,  1.51,  1.47,  0.77,  0.77,  2.18,  1.23),
    "float_stream":    (    1,  2.02,   0.6,     1,  1.34,  1.27,   0.5,  0.63,  2.17,  1.15),
    "float_spill":     (  0.2,  0.89,  0.43,   0.2,  2.45,  0.04,  0.04,  0.35,  0.26,  0.04),
    "dot":             (    1,  1.51,   1.1,   0.9,     1,  0.34,  1.93,  1.31,     1,     1),
    "dot_input":       (    1,  0.21,  0.86,   0.2,     1,  3.95,  0.46,   0.2,     1,     1),
    "dot_weight":      (    1,   0.2,   0.2,  0.57,     1,  1.29,   0.2,   0.2,     1,     1),
    "dot_stream":      (    1,  2.52,   0.9,  0.21,     1,   3.2,  0.23,   0.2,     1,     1),
    "byte_input":      (  0.5,  1.66,  2.16,  0.28,   0.1,   0.1,   0.1,  1.47,   0.1,   0.1),
    "unaligned_input": (    6,     6,     6,    16,     6,     6,     6,     6,     6,     6),
    "byte_weight":     (  0.5,  1.12,  1.14,   0.1,   0.5,  1.08,   0.1,   0.1,   0.5,   0.5),
    "integer_product": (    2,  2.03,  1.96,   0.6,  1.89,  1.08,  2.92,  2.03,  0.84,  1.12),
    "integer_load":    (  1.5,  2.42,   0.8,   0.3,  1.55,  1.29,  0.92,  0.55,  3.06,  1.06),
    "integer_spill":   (  0.2,  1.24,   5.6,   1.7,  0.09,  1.41,   0.2,  2.05,  0.04,  0.04),
    "lane_spill":      (    0,    14,     0,     0,     0,     0,     0,     0,     0,     0),
    "gate_spill":      (    0,  2.78,     0,     0,  5.77,     0,  0.86,     0,   1.1,     0),
    "gate":            (    0,  0.23,  0.49,  2.31,     0,   0.5,  1.21,   0.8,  0.14,  0.19),
    "carried":         (    0,     0,  1.15,  0.03,  0.86,     0,     0,   0.7,     0,  0.36),
    "float_store":     (    2,   0.4,  0.87,     2,  3.06,  0.83,   0.4,  0.72,  0.99,  0.83),
    "integer_store":   (    4,  3.78,  5.33,     9,     2,   0.8,  1.54,  4.52,  4.55,   0.8),
    "partial":         (    3,     5,  3.83,     1,     3,     3,  3.38,  4.08,  2.07,     3),
    "float_op":        (    1,  1.48,  1.11,     1,  0.61,  0.96,  1.12,  1.15,  0.94,  1.05),
    "float_select":    (    1,  1.55,  1.36,     1,  1.81,  4.38,  2.85,  1.31,  2.35,  4.27),
    "float_if":        (    2,    71,  3.43,     2,  2.73,  5.11,  5.32,  3.33,   0.4,  3.05),
    "divide":          (    1,    16,   0.2,     1,  2.79,  5.14,   0.2,   0.2,   0.2,  1.69),
    "exp":             (   20,    69,    35,    20,    51,    51,    40,    35,    28,    51),
    "convert":         (    2,  6.14,  3.27,     2,  2.62,  5.97,   0.4,  4.09,  3.94,   4.2),
    "rounding":        (    2,    96,  2.38,     2,    11,    35,  1.55,  2.77,  7.73,    35),
    "integer_op":      (    1,  1.46,  0.73,   0.2,  0.55,   0.9,  0.93,  1.36,  0.78,  0.98),
    "integer_select":  (    1,  0.24,  0.63,   0.2,  2.52,  1.53,  0.31,   0.6,  1.72,  2.34),
    "variable_shift":  (    1,   0.2,  3.92,   0.2,   0.7,  0.22,  3.94,  2.72,   0.2,  2.34),
    "integer_divide":  (    4,    56,  6.38,     4,  6.47,  6.53,  2.68,  4.46,   0.8,  4.08),
    "mul_high":        (    4,  4.24,  4.05,  2.99,  2.28,   0.8,   0.8,  2.48,  1.18,   0.8),
    "lookup":          (   12,    11,    12,  4.46,    14,    10,    12,    12,  4.55,  9.66),
    "scalar":          (    1,  1.97,   1.5,  2.47,  1.43,  1.36,  0.27,  1.59,  0.88,  1.18),
    "memcpy":          (   15,    22,     3,    12,    61,  5.67,    19,     3,     3,  6.56),
    "byte":            (  0.1,  0.34,  0.13,  0.08,  0.44,  0.66,  0.65,  0.14,  0.14,  0.63),
}
# fmt: on

_BY_COLUMN = {name: {term: row[at] for term, row in PRICES.items()} for at, name in enumerate(COLUMNS)}

_RATIONAL = {"float_select": 4, "float_op": 18, "divide": 1}
_FLOAT_FUNCTIONS: dict[str, Mapping[str, float]] = {
    **{name: {"float_select": 1} for name in ("min", "max")},
    **{name: {"float_if": 1} for name in ("if_less", "where")},
    **{name: {"rounding": 1} for name in ("floor", "ceil", "round")},
    **{name: {"scalar": 50} for name in ("pow", "log", "log1p", "sin", "cos")},  # calls to the C library
    "div": {"divide": 1},
    "sqrt": {"divide": 1},
    "exp": {"exp": 1},
    "sigmoid": {"exp": 1, "float_op": 2, "divide": 1},
    "tanh": _RATIONAL,
    "erf": _RATIONAL,
}
_LOGARITHM = {"float_if": 5, "float_op": 12, "integer_op": 4, "convert": 1, "divide": 1}
_WIDE_FUNCTIONS: dict[str, Mapping[str, float]] = {  # that one lane leaves to the C library
    "log": _LOGARITHM,
    "log1p": _LOGARITHM | {"float_if": 7, "divide": 2},
    "pow": _LOGARITHM | {"exp": 1},
}
_INTEGER_FUNCTIONS: dict[str, Mapping[str, float]] = {
    **{name: {"integer_select": 1} for name in ("min", "max", "if_less", "where")},
    "mul_high": {"mul_high": 1},
    "div": {"integer_divide": 1},
}


def kind_of(dtype: DType) -> str:
    return "float" if dtype.kind == "f" else "integer"


class Work(dict[str, float]):
    """How often each term of `PRICES` occurs."""

    def add(self, times: float, terms: Mapping[str, float] | None = None, /, **more: float) -> "Work":
        for part in (terms or {}, more):
            for term, count in part.items():
                self[term] = self.get(term, 0) + times * count
        return self

    def load(self, times: float, dtype: DType, partial: bool = False) -> None:
        self.add(times, {f"{kind_of(dtype)}_load": 1, "byte_input": dtype.itemsize == 1, "partial": partial})

    def store(self, times: float, dtype: DType, partial: bool = False) -> None:
        self.add(times, {f"{kind_of(dtype)}_store": 1, "partial": partial})

    def loop(self, times: float, rounds: float) -> None:
        """A single round is written without a loop."""
        if rounds > 1:
            self.add(times, loop=1, round=rounds)

    def price(self, instruction_set: str) -> float:
        prices = _BY_COLUMN.get(instruction_set) or _BY_COLUMN["default"]
        return sum(count * prices[term] for term, count in self.items())


@lru_cache(maxsize=4096)
def formula_work(expr: Expr, dtypes: tuple[DType, ...], lanes: int) -> Mapping[str, float]:
    """For one vector. A term that occurs twice is computed once, and literals stay in registers."""
    work = Work()
    for term in dict.fromkeys(expr.walk()):
        if isinstance(term, Lookup):
            work.add(lanes, lookup=1 if term.fraction_bits else 0.5)
        elif isinstance(term, Call):
            kind = kind_of(term.arguments[-1].infer(dtypes))
            if term.function in DTYPES:
                work.add(kind != kind_of(DTYPES[term.function]), convert=1)
            elif term.function.startswith("shift") and not isinstance(term.arguments[1], Literal):
                work.add(1, variable_shift=1)
            elif lanes > 1 and term.function in _WIDE_FUNCTIONS:
                work.add(1, _WIDE_FUNCTIONS[term.function])
            else:
                functions = _FLOAT_FUNCTIONS if kind == "float" else _INTEGER_FUNCTIONS
                work.add(1, functions.get(term.function, {f"{kind}_op": 1}))
    return work
