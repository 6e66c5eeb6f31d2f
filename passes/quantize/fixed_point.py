"""Turns float expressions over integer tensors into 32-bit integer expressions that cannot overflow.

Sums and constant factors are kept symbolic for as long as possible, so a layer's scale, a residual and a bias end
in one rounding. Every term carries a bound on its size, which picks the scales, and a bound on its error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from alohac.ir.builder import Builder
from alohac.ir.expr import Call, Expr, Literal, Operand, call, cast, clamp, integer
from alohac.ir.formats import Format
from alohac.ir.graph import Value, constant
from alohac.ir.ops import Map
from alohac.ir.types import F32, I32, Array

_ROOM = 2.0**29  # for a term, so that sums and doubled terms still fit 32 bits
_MAX_FRACTION_BITS = 20
_MAX_ERROR = 0.35  # of a step of the result, before it is rounded
_NEGLIGIBLE = 1 / 64  # of a step of the result
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "neg", "abs", "min", "max", "if_less"})


class NoIntegerFormError(Exception):
    """The computation has to stay in float."""


def _real(value: npt.ArrayLike) -> Array:
    return np.asarray(value, np.float64)


@dataclass(frozen=True)
class Scaled:
    """A tensor of integers, at most `bound` in size, that means `integers * scale + offset`."""

    integers: Value
    scale: Array
    offset: Array
    bound: Array
    format: Format | None = None

    @classmethod
    def of(cls, integers: Value, number_format: Format) -> "Scaled":
        scale, bound = _real(np.float32(number_format.scale)), max(-number_format.low, number_format.high)
        return cls(integers, scale, -number_format.zero_point * scale, _real(bound), number_format)

    def as_float(self, b: Builder) -> Value:
        if self.format:
            return b.map(self.format.dequantizer, self.integers)
        scaled = cast(Operand(0), F32) * Operand(1)
        if not self.offset.any():
            return b.map(scaled, self.integers, constant(self.scale, F32))
        return b.map(scaled + Operand(2), self.integers, constant(self.scale, F32), constant(self.offset, F32))


@dataclass(frozen=True)
class _Term:
    expr: Expr
    scale: Array
    bound: Array


@dataclass(frozen=True)
class _Sum:
    terms: tuple[_Term, ...]
    offset: Array
    error: float = 0.0

    @property
    def magnitude(self) -> float:
        return float(np.max(sum((np.abs(term.scale) * term.bound for term in self.terms), np.abs(self.offset))))

    def times(self, factor: Array) -> "_Sum":
        terms = tuple(replace(term, scale=term.scale * factor) for term in self.terms)
        return _Sum(terms, self.offset * factor, self.error * float(np.abs(factor).max()))

    def plus(self, other: "_Sum") -> "_Sum":
        return _Sum(self.terms + other.terms, self.offset + other.offset, self.error + other.error)


def is_arithmetic(expr: Expr, constants: Sequence[bool]) -> bool:
    """Whether it needs no table. `constants` tells which operands are."""

    def is_constant(term: Expr) -> bool:
        return all(constants[inner.index] for inner in term.walk() if isinstance(inner, Operand))

    calls = [term for term in expr.walk() if isinstance(term, Call) and not is_constant(term)]
    return all(c.function in _ARITHMETIC and (c.function != "div" or is_constant(c.arguments[1])) for c in calls)


def peel_clamps(expr: Expr) -> tuple[Expr, float, float]:
    """`expr` as a clamp of something."""
    if isinstance(expr, Call) and expr.function in ("min", "max") and isinstance(expr.arguments[1], Literal):
        (inner, low, high), limit = peel_clamps(expr.arguments[0]), expr.arguments[1].value
        pick = min if expr.function == "min" else max
        return inner, pick(low, limit), pick(high, limit)
    return expr, -math.inf, math.inf


def arithmetic_map(b: Builder, expr: Expr, operands: Sequence[Scaled | Array], result: Format) -> Value:
    """`expr` of integer tensors and float constants, in the format `result`."""
    inner, *limits = peel_clamps(expr)
    low, high = (integer(result.quantize(np.asarray(limit)).item()) for limit in limits)
    writer = _Writer(operands)
    with np.errstate(all="ignore"):
        steps = writer.rounded(writer.lower(inner), result)
    if not writer.values:
        raise NoIntegerFormError
    clamped = clamp(steps, low, high)
    return b.apply(Map(clamped if result.dtype == I32 else cast(clamped, result.dtype)), *writer.values)


class _Writer:
    def __init__(self, operands: Sequence[Scaled | Array]) -> None:
        self.values: list[Value] = []
        self._operands = [self._operand(x) if isinstance(x, Scaled) else _Sum((), _real(x)) for x in operands]

    def _bind(self, value: Value) -> Expr:
        self.values.append(value)
        return Operand(len(self.values) - 1)

    def _operand(self, x: Scaled) -> _Sum:
        bound = self._bind(x.integers)
        return _Sum((_Term(bound if x.integers.dtype == I32 else cast(bound, I32), x.scale, x.bound),), x.offset)

    def _constant(self, whole: Array) -> Expr:
        return integer(int(whole.flat[0])) if (whole == whole.flat[0]).all() else self._bind(constant(whole, I32))

    def lower(self, expr: Expr) -> _Sum:
        if isinstance(expr, Operand):
            return self._operands[expr.index]
        if not isinstance(expr, Call):
            return _Sum((), _real(expr.evaluate([])))
        arguments = [self.lower(argument) for argument in expr.arguments]
        first, last = arguments[0], arguments[-1]
        if not any(argument.terms for argument in arguments):
            operands = map(Operand, range(len(arguments)))
            return _Sum((), _real(call(expr.function, *operands).evaluate([a.offset for a in arguments])))
        match expr.function:
            case "add":
                return first.plus(last)
            case "sub":
                return first.plus(last.times(_real(-1)))
            case "neg":
                return first.times(_real(-1))
            case "mul" if not (first.terms and last.terms):
                return first.times(last.offset) if first.terms else last.times(first.offset)
            case "div" if not last.terms:
                return first.times(1 / last.offset)
            case "mul":
                return self._product(first, last)
            case "abs" | "min" | "max" | "if_less":
                return self._choice(expr.function, arguments)
        raise NoIntegerFormError

    def _finest_step(self, sums: Sequence[_Sum]) -> float:
        magnitude = max(total.magnitude for total in sums)
        if not 0 < magnitude < math.inf:
            raise NoIntegerFormError
        return float(2.0 ** math.ceil(math.log2(magnitude / _ROOM)))

    def _choice(self, function: str, arguments: Sequence[_Sum]) -> _Sum:
        step = self._finest_step(arguments)
        exprs, errors = zip(*(self._in_steps(argument, step, 1) for argument in arguments), strict=True)
        bound = _real(max(argument.magnitude for argument in arguments) / step + 8)
        return _Sum((_Term(call(function, *exprs), _real(step), bound),), _real(0), max(errors))

    def _product(self, a: _Sum, b: _Sum) -> _Sum:
        step_a, step_b = self._finest_step([a]), self._finest_step([b])
        (expr_a, error_a), (expr_b, error_b) = self._in_steps(a, step_a, 256), self._in_steps(b, step_b, 256)
        step = step_a * step_b * 2**32
        term = _Term(call("mul_high", expr_a, expr_b), _real(step), _real(a.magnitude * b.magnitude / step + 256))
        return _Sum((term,), _real(0), error_a * b.magnitude + error_b * a.magnitude + step)

    def _in_steps(self, total: _Sum, step: float, slack: float, extra: int = 0) -> tuple[Expr, float]:
        """The sum in units of `step`, plus `extra`, and its error. Each term may be `slack` units off."""
        scaled = [self._rescaled(term, term.scale / step, slack) for term in total.terms]
        parts, offset = [expr for expr, _ in scaled], np.rint(total.offset / step) + extra
        if offset.any() or not parts:
            parts.append(self._constant(offset))
        error = sum(error for _, error in scaled) + float(np.abs(offset - extra - total.offset / step).max())
        return sum(parts[1:], parts[0]), total.error + error * step

    def _rescaled(self, term: _Term, ratio: Array, slack: float) -> tuple[Expr, float]:
        """By the cheapest of a shift, a whole factor, and the high half of a product; with its error."""
        mantissas, exponents = np.frexp(ratio)
        if (mantissas == 0.5).all() and (exponents == exponents.flat[0]).all() and abs(exponents.flat[0]) < 31:
            left = int(exponents.flat[0]) - 1
            return (term.expr << left, 0.0) if left >= 0 else (term.expr >> -left, 1.0)
        error = float((np.abs(ratio - np.rint(ratio)) * term.bound).max())
        if error <= slack and np.abs(ratio).max() < _ROOM:
            return term.expr * self._constant(np.rint(ratio)), error
        shifts = np.clip(exponents + 1, 0, 30)
        if (term.bound * 2.0 ** shifts.max() < 2**31).all():
            shifts = shifts.max(keepdims=True)
        factors = np.clip(np.rint(ratio * 2.0 ** (32 - shifts)), 1 - 2**31, 2**31 - 1)
        shifted = call("shift_left", term.expr, self._constant(shifts)) if shifts.any() else term.expr
        return call("mul_high", shifted, self._constant(factors)), 1.25

    def rounded(self, total: _Sum, result: Format) -> Expr:
        """The sum in steps of `result`, rounded half up, with the zero point added."""
        scale = float(np.float32(result.scale))
        size = total.magnitude / scale + abs(result.zero_point) + 1
        if not size < _ROOM:
            raise NoIntegerFormError
        bits = min(int(math.log2(_ROOM / size)), _MAX_FRACTION_BITS)
        if len(total.terms) == 1 and np.abs(total.offset).max() <= _NEGLIGIBLE * scale:
            # Flooring one term before it is rounded changes nothing, so it needs only the bits that come free.
            total = replace(total, offset=_real(0))
            mantissa, exponent = math.frexp(float(np.abs(total.terms[0].scale).max()) / scale)
            free = 1 - exponent if mantissa == 0.5 and np.ptp(total.terms[0].scale) == 0 else -1 - exponent
            bits = min(bits, free) if free >= 2 else bits
        extra = (result.zero_point << bits) + (1 << bits >> 1)
        expr, error = self._in_steps(total, math.ldexp(scale, -bits), _NEGLIGIBLE * 2**bits, extra)
        if error > _MAX_ERROR * scale:
            raise NoIntegerFormError
        return expr >> bits
