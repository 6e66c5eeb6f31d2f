"""The kernel that pools regions of an image."""

from dataclasses import dataclass

from alohac.backends.emit.code import Code, Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.dialects import dialect_for, lanes_for
from alohac.backends.kernels.isa import PricedKernel
from alohac.backends.kernels.loops import each_vector
from alohac.ir.expr import Expr, X, Y, Z, call
from alohac.ir.graph import Node
from alohac.ir.ops.regions import RegionPool
from alohac.ir.types import ceil_div

# From a bin so far, a pixel and its weight.
_STEPS: dict[str, Expr] = {"sum": X + Y * Z, "max": call("max", X, Y * Z), "pixels": call("max", X, Y)}
_USUAL_TERMS = 16  # two samples along each axis; the true number is known only at run time


def _define_term(f: Function, op: RegionPool) -> str:
    """A function that gives the pixel and the weight of a bin's term along one axis."""
    code, is_bilinear = Code(), op.kind != "pixels"
    code.line(f"const float at = bin[0] + (float)({'term / 2' if is_bilinear else 'term'}) * bin[1];")
    code.line("const bool inside = at >= -1.0f && at <= (float)size;")
    code.line("const float near = !inside || at < 0.0f ? 0.0f : at < (float)(size - 1) ? at : (float)(size - 1);")
    code.line("const int low = (int)near;")
    if is_bilinear:
        code.line("*weight = !inside ? 0.0f : term % 2 ? near - (float)low : 1.0f - (near - (float)low);")
    code.line("return low + (term % 2 && low + 1 < size);" if is_bilinear else "return low;")
    parameters = "const float *bin, int term, int size" + ", float *weight" * is_bilinear
    return f.unit.define_helper("region_term", "int", parameters, "\n".join(code.lines))


@dataclass(frozen=True)
class RegionPoolKernel(PricedKernel[RegionPool]):
    name = "region_pool"
    operator = RegionPool

    def work(self, node: Node) -> Work:
        result = node.output
        vectors = ceil_div(result.shape[-1], lanes_for(self.isa, _STEPS[self.op(node).kind], (result.dtype,) * 3))
        terms = _USUAL_TERMS * result.type.size // result.shape[-1]
        return Work(call=1).add(terms, scalar=25).add(terms * vectors, float_load=2, float_product=1, float_store=1)

    def write(self, f: Function) -> str:
        op, (x, images, rows, columns), result = self.op(f.node), f.node.inputs, f.node.output
        (batch, *_, channels), (regions, down, across, _) = x.shape, result.shape
        for name, value in (("x", x), ("images", images), ("rows", rows), ("columns", columns)):
            f.reads(name, value)
        f.writes("y", result)
        with (
            f.shared_loop("region", range(regions), scoped=False) as region,
            f.loop("row", range(down), scoped=False) as row,
            f.loop("column", range(across), scoped=False) as column,
        ):
            image = f"images[{region}]"
            f.line(f"const int image = {image} < 0 ? 0 : {image} < {batch} ? {image} : {batch - 1};")
            bins = address("rows", (region * down + row) * 3), address("columns", (region * across + column) * 3)
            for name, entry in zip(("down", "across"), bins, strict=True):
                count = f"{name}[2] > {op.limit}.0f ? {op.limit} : {name}[2] > 0.0f ? (int){name}[2] : 0"
                f.line(f"const float *{name} = {entry};")
                f.line(f"const int terms_{name} = {count if op.kind == 'pixels' else f'2 * ({count})'};")
            f.line(f"{C_TYPES[x.dtype]} *out = {address('y', ((region * down + row) * across + column) * channels)};")
            with f.loop("c", range(channels), scoped=False) as channel:
                f.line(f"out[{channel}] = {'0' if op.kind == 'sum' else 'terms_down && terms_across ? -INFINITY : 0'};")
            self._take_terms(f, op)
        return op.kind

    def _take_terms(self, f: Function, op: RegionPool) -> None:
        x, term, is_bilinear = f.node.inputs[0], _define_term(f, op), op.kind != "pixels"
        (_, height, width, channels), dtypes = x.shape, [x.dtype] * 3
        dialect = dialect_for(f.unit, self.isa, _STEPS[op.kind], dtypes)
        f.row(["float by_row, by_column;"] * is_bilinear)
        with f.block("for (int i = 0; i < terms_down; i++)"):
            f.line(f"const int at_row = {term}(down, i, {height}{', &by_row' * is_bilinear});")
            with f.block("for (int j = 0; j < terms_across; j++)"):
                f.line(f"const int at_column = {term}(across, j, {width}{', &by_column' * is_bilinear});")
                pixel = ((Index.of("image") * height + Index.of("at_row")) * width + Index.of("at_column")) * channels
                f.line(f"const {C_TYPES[x.dtype]} *in = {address('x', pixel)};")
                weight = dialect.splat(x.dtype, "(by_row * by_column)")
                for channel, count in each_vector(f, "c", channels, dialect.lanes):
                    loads = [dialect.load(x.dtype, pointer, channel, count) for pointer in ("out", "in")]
                    value = dialect.apply(_STEPS[op.kind], [*loads, weight], dtypes)
                    f.line(dialect.store(x.dtype, "out", channel, value, count))
