"""Arithmetic on a fixed number of 32-bit lanes, written as LLVM vectors for an intrinsic.

A generator is one long chain of dependent steps. LLVM's own vectoriser gives a loop one register's
worth of it at a time, and the processor waits. A vector that spans several registers keeps it busy,
and LLVM splits it to suit any processor.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

WORD, FLOAT = ir.IntType(32), ir.FloatType()


class Vector:
    """Unsigned words or floats. A Python number stands for itself in every lane."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self._count, self._kind = value.type.count, value.type.element

    @classmethod
    def spread(cls, builder: Any, scalar: Any, count: int) -> "Vector":
        one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, count), None), scalar, WORD(0))
        return cls(builder, builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(WORD, count), None)))

    def counting(self) -> "Vector":
        """With each lane's number added to it."""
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

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._with(other, "mul", "fmul")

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
        """The same bits as the other kind."""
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
        """From the constant term up."""
        total = self * coefficients[-1] + coefficients[-2]
        for coefficient in coefficients[-3::-1]:
            total = total * self + coefficient
        return total

    def lane(self, number: int) -> Any:
        return self.builder.extract_element(self.value, WORD(number))

    def _at(self, data: Any, index: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(data, [index]), self.value.type.as_pointer())

    def store(self, data: Any, index: Any) -> None:
        self.builder.store(self.value, self._at(data, index), align=4)

    def loaded(self, data: Any, index: Any) -> "Vector":
        """As many lanes of this kind, from memory."""
        return self._made(self.builder.load(self._at(data, index), align=4, typ=self.value.type))
