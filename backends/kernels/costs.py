"""What generated code costs. A kernel counts its `Work` from shapes alone, and an instruction set prices it."""

from collections.abc import Mapping
from functools import lru_cache

from alohac.ir.expr import Call, Expr, Literal, Lookup
from alohac.ir.types import DTYPES, DType

# Instructions, or packets for HVX, as `benchmarks/cpu_costs.py --fit` prints them. The first column is not fitted:
# it serves every other instruction set. Unless a term says otherwise, it counts whole vectors.
# fmt: off
COLUMNS = ("default", "neon", "neon64", "hvx", "scalar", "dsp", "helium", "neon64-dotprod", "rvv")
PRICES: dict[str, tuple[float, ...]] = {
    "call":            (   20,     0,  8.35,    28,    14,    51,    33,  9.97,    13),
    "tile":            (    6,  4.87,  2.76,     0,  3.66,    12,  9.31,  3.14,     0),
    "loop":            (    4,  8.33,  7.88,     0,  6.67,  8.59,     0,  7.89,     0),
    "round":           (    3,  1.68,   2.4,     0,  1.96,  1.63,  1.07,  2.39,   0.9),
    "window_row":      (    4,  3.53,  8.21,    22,  5.44,  4.33,  6.17,  8.89,  8.49),
    "float_product":   (    1,  1.28,  1.18,     1,  0.84,  0.88,  1.46,  1.18,  0.96),
    "float_input":     (    1,  0.63,  0.89,     1,  1.58,   1.6,  0.79,  0.92,  2.38),
    "float_load":      (    1,  1.92,  0.53,     1,  1.32,  1.26,  0.68,   0.5,   2.3),
    "float_spill":     (  0.2,  1.54,   0.5,   0.2,  2.48,     0,     0,  0.49,  0.23),
    "dot":             (    1,  1.27,  1.08,  1.13,     1,  0.33,  1.49,  1.38,     1),
    "dot_input":       (    1,  1.03,  1.01,     0,     1,  4.69,  1.04,     0,     1),
    "dot_weight":      (    1,  2.34,  0.86,  0.84,     1,  2.93,  0.81,     0,     1),
    "byte_input":      (  0.5,  1.58,  2.06,  0.34,     0,     0,     0,  1.28,  0.08),
    "unaligned_input": (    6,     6,     6,    16,     6,     6,     6,     6,     6),
    "byte_weight":     (  0.5,  1.01,     1,     0,   0.5,  1.09,     0,     0,   0.5),
    "integer_product": (    2,  2.11,  1.96,  0.27,  1.92,  1.34,  2.68,  2.09,  0.77),
    "integer_load":    (  1.5,  2.37,  0.77,     1,  1.44,  0.75,  1.13,  0.46,   3.2),
    "integer_spill":   (  0.2,  1.03,  5.49,  0.55,  0.18,  0.07,   0.2,  2.08,     0),
    "lane_spill":      (    0,    14,     0,     0,     0,     0,     0,     0,     0),
    "carried":         (    0,     0,  1.12,  0.06,  0.94,     0,     0,  0.75,     0),
    "float_store":     (    2,  0.82,  1.67,     2,  3.19,  1.15,  0.67,  1.56,  1.64),
    "integer_store":   (    4,  3.22,  5.43,  8.57,  2.03,     0,  1.37,  4.36,  4.26),
    "partial":         (    3,  5.58,  3.97,  0.61,     3,     3,  3.58,  3.87,   3.1),
    "float_op":        (    1,  1.32,  1.19,     1,  0.67,  1.07,  1.32,  1.23,  0.81),
    "float_select":    (    1,  1.24,  1.23,     1,  1.67,  4.54,   2.5,  1.16,  2.94),
    "float_if":        (    2,    72,  3.09,     2,  3.17,  4.79,  4.64,  3.01,     0),
    "divide":          (    1,    22,     0,     1,  2.92,  2.46,     0,     0,     0),
    "exp":             (   20,    74,    34,    20,    53,    50,    44,    35,    27),
    "convert":         (    2,  6.08,  2.91,     2,  2.27,  6.15,  0.18,  3.93,  4.26),
    "rounding":        (    2,    88,  1.42,     2,    10,    34,  1.57,  1.55,  7.08),
    "integer_op":      (    1,  1.37,   0.7,  0.36,   0.7,  1.52,  1.02,  1.51,  0.77),
    "integer_select":  (    1,  0.26,  0.29,     0,  2.51,  1.68,     0,  0.13,  2.35),
    "variable_shift":  (    1,     0,  3.41,     0,  6.43,   1.1,  3.29,  2.38,     0),
    "integer_divide":  (    4,    56,  6.78,     4,  5.54,  4.49,  2.72,  4.23,     0),
    "mul_high":        (    4,  4.62,  4.74,  2.98,  2.19,     0,  1.37,  3.39,  0.97),
    "lookup":          (   12,    11,    12,  5.05,    14,    12,    13,    13,  4.68),
    "scalar":          (    1,  1.27,  1.25,  2.58,  1.27,  1.18,  0.11,  1.27,  1.16),
    "memcpy":          (   15,    28,     0,    12,    61,  6.76,    21,     0,     0),
    "byte":            (  0.1,  0.33,  0.16,  0.08,  0.45,  0.66,  0.65,  0.16,  0.16),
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
            else:
                functions = _FLOAT_FUNCTIONS if kind == "float" else _INTEGER_FUNCTIONS
                work.add(1, functions.get(term.function, {f"{kind}_op": 1}))
    return work
