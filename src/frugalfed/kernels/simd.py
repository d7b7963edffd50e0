"""Arithmetic on a fixed number of 32-bit lanes, written as LLVM vectors for an intrinsic.

A generator is one long chain of dependent steps. LLVM's own vectoriser gives a loop one register's
worth of it at a time, and the processor waits. A vector that spans several registers keeps it busy,
and LLVM splits it to suit any processor.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

WORD = ir.IntType(32)
FLOAT = ir.FloatType()
INDEX = ir.IntType(64)
_CPU_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# The floats in a register. Left to itself, LLVM uses only half of a 512-bit one.
LANES = 16 if "+avx512f" in _CPU_FEATURES else 8


class Vector:
    """An LLVM vector of unsigned words or of floats. As an operand, a Python number stands for itself in every lane."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value
        self._count = value.type.count
        self._kind = value.type.element

    @classmethod
    def spread(cls, builder: Any, scalar: Any, count: int) -> "Vector":
        """A vector with `scalar` in each of its `count` lanes."""
        one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, count), None), scalar, WORD(0))
        return cls(builder, builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(WORD, count), None)))

    def counting(self) -> "Vector":
        """This vector, with each lane's number added to that lane."""
        return self + self._made(ir.Constant(self.value.type, list(range(self._count))))

    def _made(self, value: Any) -> "Vector":
        return Vector(self.builder, value)

    def _with(self, other: "Vector | float", on_words: str, on_floats: str = "") -> "Vector":
        right = other.value if isinstance(other, Vector) else ir.Constant(self.value.type, [other] * self._count)
        if self._kind == WORD:
            return self._made(getattr(self.builder, on_words)(self.value, right))
        return self._made(getattr(self.builder, on_floats)(self.value, right, flags=["contract"]))

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._with(other, "add", "fadd")

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._with(other, "sub", "fsub")

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._with(other, "mul", "fmul")

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._with(other, "udiv", "fdiv")

    def __xor__(self, other: "Vector | int") -> "Vector":
        return self._with(other, "xor")

    def __and__(self, other: "Vector | int") -> "Vector":
        return self._with(other, "and_")

    def __or__(self, other: "Vector | int") -> "Vector":
        return self._with(other, "or_")

    def __lshift__(self, other: "Vector | int") -> "Vector":
        return self._with(other, "shl")

    def __rshift__(self, other: "Vector | int") -> "Vector":
        return self._with(other, "lshr")

    def bits(self) -> "Vector":
        """The same bits, with words read as floats or floats as words."""
        return self._made(
            self.builder.bitcast(self.value, ir.VectorType(FLOAT if self._kind == WORD else WORD, self._count))
        )

    def number(self) -> "Vector":
        """Each word, taken as signed, as a float."""
        return self._made(self.builder.sitofp(self.value, ir.VectorType(FLOAT, self._count)))

    def sqrt(self) -> "Vector":
        shape = ir.FunctionType(self.value.type, [self.value.type])
        function = cgutils.get_or_insert_function(self.builder.module, shape, f"llvm.sqrt.v{self._count}f32")
        return self._made(self.builder.call(function, [self.value]))

    def polynomial(self, *coefficients: float) -> "Vector":
        """The value of a polynomial in each lane. The coefficients go from the constant term up."""
        total = self * coefficients[-1] + coefficients[-2]
        for coefficient in coefficients[-3::-1]:
            total = total * self + coefficient
        return total

    def larger(self, other: "Vector") -> "Vector":
        """The larger of the two in each lane. A NaN in this vector stays."""
        return self._made(
            self.builder.select(self.builder.fcmp_ordered("<", self.value, other.value), other.value, self.value)
        )

    def halves(self, other: "Vector") -> tuple["Vector", "Vector"]:
        """The even lanes of both, and the odd ones."""
        masks = [ir.Constant(ir.VectorType(WORD, self._count), list(range(odd, 2 * self._count, 2))) for odd in (0, 1)]
        even, odd = (self._made(self.builder.shuffle_vector(self.value, other.value, mask)) for mask in masks)
        return even, odd

    def lane(self, number: int) -> Any:
        return self.builder.extract_element(self.value, WORD(number))

    def at(self, data: Any, index: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(data, [index]), self.value.type.as_pointer())

    def store(self, data: Any, index: Any) -> None:
        self.builder.store(self.value, self.at(data, index), align=4)

    def loaded(self, data: Any, index: Any) -> "Vector":
        """A vector of the same kind and length, loaded from memory."""
        return self._made(self.builder.load(self.at(data, index), align=4, typ=self.value.type))


def folded(vectors: Sequence[Vector], join: Callable[[Vector, Vector], Vector] = Vector.__add__) -> list[Any]:
    """Each vector's lanes joined into one number. Folding several together shares the shuffles."""
    count = len(vectors)
    lanes = vectors[0].value.type.count
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [join(*first.halves(second)) for first, second in pairs]
    return [vectors[number // lanes].lane(number % lanes) for number in range(count)]


class Register:
    """A vector that a loop carries from one turn to the next."""

    def __init__(self, start: Vector) -> None:
        self._builder = start.builder
        self._slot = cgutils.alloca_once(start.builder, start.value.type)
        self.set(start)

    def get(self) -> Vector:
        return Vector(self._builder, self._builder.load(self._slot))

    def set(self, vector: Vector) -> None:
        self._builder.store(vector.value, self._slot)


class Span:
    """A run of `count` floats from `start` on. With an `end`, the lanes from there on are neither read nor written."""

    def __init__(self, builder: Any, start: Any, end: Any = None, count: int = LANES) -> None:
        self._builder = builder
        self._start = start
        self._count = count
        self._mask = None
        if end is not None:
            left = Vector.spread(builder, builder.trunc(builder.sub(end, start), WORD), count)
            self._mask = builder.icmp_signed("<", (left & 0).counting().value, left.value)

    def _masked(self, name: str, result: Any, *arguments: Any) -> Any:
        shape = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(
            self._builder.module, shape, f"llvm.masked.{name}.v{self._count}f32.p0"
        )
        return self._builder.call(function, arguments)

    def load(self, data: Any, beyond: float = 0.0) -> Vector:
        rest = Vector.spread(self._builder, FLOAT(beyond), self._count)
        if self._mask is None:
            return rest.loaded(data, self._start)
        return Vector(
            self._builder,
            self._masked("load", rest.value.type, rest.at(data, self._start), WORD(4), self._mask, rest.value),
        )

    def store(self, data: Any, vector: Vector) -> None:
        if self._mask is None:
            vector.store(data, self._start)
        else:
            self._masked("store", ir.VoidType(), vector.value, vector.at(data, self._start), WORD(4), self._mask)


def each_span(builder: Any, size: Any, body: Callable[[Span], None], count: int = LANES) -> None:
    """Write a loop over `size` floats."""
    whole = builder.and_(size, INDEX(-count))
    with cgutils.for_range_slice(builder, INDEX(0), whole, INDEX(count)) as (start, _):
        body(Span(builder, start, None, count))
    with builder.if_then(builder.icmp_signed("<", whole, size)):
        body(Span(builder, whole, size, count))


def smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.icmp_signed("<", first, second), first, second)


class Matrix:
    """A contiguous float32 array of one or two dimensions, as an intrinsic's argument."""

    def __init__(self, builder: Any, array: Any) -> None:
        self._builder = builder
        self.data = array.data
        self.size = array.nitems
        shape = cgutils.unpack_tuple(builder, array.shape)
        self.rows = shape[0]
        self.width = shape[-1]

    def row(self, number: Any) -> Any:
        return self._builder.gep(self.data, [self._builder.mul(number, self.width)])

    def numbers(self, first: Any, count: int) -> list[Any]:
        """`count` row numbers from `first` on. Past the end the last one repeats, so edges need no extra code."""
        last = self._builder.sub(self.rows, INDEX(1))
        return [smaller(self._builder, self._builder.add(first, INDEX(k)), last) for k in range(count)]


def written(result: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of `write(builder, *arguments)`. An array comes as a `Matrix`, and a float as a float32."""

    def decorate(write: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            def argument(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return Matrix(builder, context.make_array(kind)(context, builder, value))
                return context.cast(
                    builder, value, kind, types.float32 if isinstance(kind, types.Float) else types.int64
                )

            returned = write(builder, *map(argument, signature.args[0], cgutils.unpack_tuple(builder, packed[0])))
            return context.make_tuple(builder, result, returned) if isinstance(returned, tuple) else returned

        def typer(typing: Any, *arguments: Any) -> Any:
            arrays = [kind for kind in arguments if isinstance(kind, types.Array)]
            supported = all(array.layout == "C" and array.dtype != types.float64 for array in arrays)
            return (result(types.StarArgTuple.from_types(arguments)), generate) if supported else None

        return intrinsic(typer)

    return decorate
