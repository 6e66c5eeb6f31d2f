"""What generated code costs. A kernel counts its `Work` from shapes alone, and an instruction set prices it."""

from collections.abc import Mapping
from functools import lru_cache

from alohac.ir.expr import Call, Expr, Lookup
from alohac.ir.types import DTYPES, DType

# Instructions, or packets for HVX, as `benchmarks/cpu_costs.py --fit` prints them. The first column is not fitted:
# it serves every other instruction set. Unless a term says otherwise, it counts whole vectors.
# fmt: off
COLUMNS = ("default", "neon", "neon64", "hvx", "scalar", "dsp", "helium", "neon64-dotprod", "rvv")
PRICES: dict[str, tuple[float, ...]] = {
    "call":            (   20,    11,  9.65,    13,    22,    19,  0.38,    12,    22),
    "tile":            (    6,     0,  5.84,    11,  2.48,  5.49,  4.77,    14,    38),
    "loop":            (    4,  5.91,  6.91,  7.72,  8.26,  9.32,  1.54,  8.25,  7.18),
    "round":           (    3,     0,  1.23,     0,  1.49,  2.15,  1.07,     0,  1.17),
    "float_product":   (    1,  1.04,  1.26,     1,   0.9,  1.06,   0.7,  1.23,  1.11),
    "float_input":     (    1,  1.69,  0.87,     1,  1.41,   0.8,  1.47,  1.13,  1.97),
    "float_load":      (    1,  2.25,  0.49,     1,  1.32,  1.04,   1.3,  0.59,  2.09),
    "float_spill":     (  0.2,  1.87,  0.28,   0.2,  2.47,     0,     0,  0.16,     0),
    "dot":             (    1,  0.95,  1.01,  1.03,     1,  0.84,  0.56,  1.21,     1),
    "dot_input":       (    1,  1.52,  1.71,     0,     1,  3.12,  2.06,  0.97,     1),
    "dot_weight":      (    1,  3.26,  1.65,  1.36,     1,  2.13,  1.58,  0.42,     1),
    "byte_input":      (  0.5,   2.2,  2.36,  0.29,   0.5,     0,     0,  2.06,   0.5),
    "byte_weight":     (  0.5,  1.06,  0.75,  0.36,   0.5,  1.56,     0,     0,   0.5),
    "integer_product": (    2,  2.73,  1.92,  0.89,  1.99,  1.38,  2.09,  1.49,  0.84),
    "integer_load":    (  1.5,   1.6,  1.65,  0.71,  1.38,   0.4,   1.8,  2.28,  3.09),
    "integer_spill":   (  0.2,  1.48,  2.79,  0.13,  0.18,     0,   0.2,  1.76,     0),
    "float_store":     (    2,  2.86,  2.75,     2,  2.94,  2.24,  2.44,  2.18,  0.61),
    "integer_store":   (    4,  0.64,  4.68,  9.09,  1.03,     0,     0,     0,  5.97),
    "partial":         (    3,  5.37,  3.55,  1.25,     3,     3,  1.56,  1.89,  0.19),
    "float_op":        (    1,  1.27,  1.29,     1,  0.67,  1.25,  0.71,  1.21,  0.96),
    "float_select":    (    1,  1.12,  1.26,     1,  1.92,  3.91,  3.73,  1.24,  1.75),
    "divide":          (    1,  3.61,  1.41,     1,  1.69,  1.18,  1.73,  0.92,  1.56),
    "exp":             (   20,    94,    35,    20,    53,    48,    38,    37,    32),
    "convert":         (    2,     2,     2,     2,     2,     2,     2,     2,     2),
    "integer_op":      (    1,  3.51,  0.94,  0.11,  0.82,  1.29,  0.59,  1.92,  0.77),
    "integer_select":  (    1,     0,  0.67,  0.27,   2.9,   3.5,  2.41,  1.14,  0.54),
    "mul_high":        (    4,   6.5,   5.8,  2.38,  2.71,     0,  0.79,  3.91,  2.27),
    "lookup":          (   12,    12,    11,  7.27,    15,    16,    15,    13,  4.08),
    "scalar":          (    1,  2.56,  2.21,   2.5,  1.61,   1.3,  0.46,   2.7,  0.44),
    "memcpy":          (   15,    26,  0.39,    15,    39,  8.69,    20,  0.53,     0),
    "byte":            (  0.1,  0.29,  0.18,  0.07,  0.54,  0.65,  0.69,  0.16,  0.16),
}
# fmt: on

_BY_COLUMN = {name: {term: row[at] for term, row in PRICES.items()} for at, name in enumerate(COLUMNS)}

_SELECTIONS = ("min", "max", "if_less", "where")
_RATIONAL = {"float_select": 4, "float_op": 18, "divide": 1}
_FLOAT_FUNCTIONS: dict[str, Mapping[str, float]] = {
    **{name: {"float_select": 1} for name in _SELECTIONS},
    **{name: {"convert": 1} for name in ("floor", "ceil", "round")},
    **{name: {"scalar": 50} for name in ("pow", "log", "log1p", "sin", "cos")},  # calls to the C library
    "div": {"divide": 1},
    "sqrt": {"divide": 1},
    "exp": {"exp": 1},
    "sigmoid": {"exp": 1, "float_op": 2, "divide": 1},
    "tanh": _RATIONAL,
    "erf": _RATIONAL,
}
_INTEGER_FUNCTIONS: dict[str, Mapping[str, float]] = {
    **{name: {"integer_select": 1} for name in _SELECTIONS},
    "mul_high": {"mul_high": 1},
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
        self.add(times, {f"{kind_of(dtype)}_load": 1, "partial": partial})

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
            else:
                functions = _FLOAT_FUNCTIONS if kind == "float" else _INTEGER_FUNCTIONS
                work.add(1, functions.get(term.function, {f"{kind}_op": 1}))
    return work
