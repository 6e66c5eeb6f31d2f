"""Elementwise expressions as ONNX nodes."""

from collections.abc import Sequence

import numpy as np
from onnx import defs, helper

from alohac.ir.errors import IRError, require
from alohac.ir.expr import Call, Expr, Literal, Operand
from alohac.ir.functions import FUNCTIONS
from alohac.ir.onnx_export.writer import Writer
from alohac.ir.types import DTYPES

_RENAMED = {
    "less_equal": "LessOrEqual",
    **{f"bit_{name}": f"Bitwise{name.capitalize()}" for name in ("and", "or", "xor")},
}


def export_expr(w: Writer, expr: Expr, operands: Sequence[str]) -> str:
    names: dict[Expr, str] = {Operand(index): name for index, name in enumerate(operands)}

    def name_of(term: Expr) -> str:
        if term not in names:
            names[term] = w.constant(term.evaluate([])) if isinstance(term, Literal) else call(term)
        return names[term]

    def call(term: Expr) -> str:
        if not isinstance(term, Call) or FUNCTIONS[term.function].only is not None:
            raise IRError("integer arithmetic cannot be exported")
        function, (first, *rest) = term.function, term.arguments
        if function == "max" and rest == [Literal(0)]:
            return w.add("Relu", name_of(first))
        if function in ("min", "max") and isinstance(rest[0], Literal):
            return w.add("Clip", name_of(first), *[""] * (function == "min"), name_of(rest[0]))
        arguments = list(map(name_of, term.arguments))
        if function in DTYPES:
            return w.add("Cast", *arguments, to=helper.np_dtype_to_tensor_dtype(DTYPES[function]))
        if function == "if_less":
            return w.add("Where", w.add("Less", *arguments[:2]), *arguments[2:])
        if function == "log1p":
            return w.add("Log", w.add("Add", *arguments, w.add("CastLike", np.ones(()), *arguments)))
        if function == "expm1":
            return w.add("Sub", w.add("Exp", *arguments), w.add("CastLike", np.ones(()), *arguments))
        if function == "rem":
            return w.add("Mod", *arguments, fmod=1)
        op_type = _RENAMED.get(function, function.capitalize())
        require(defs.has(op_type), f"the QDQ export does not cover the function {function}")
        return w.add(op_type, *arguments)

    return name_of(expr)
