"""Write SIMD code for Numba in plain Python.

A function marked `@compile_unrolled` runs once, at compile time. Its arithmetic on vectors emits
LLVM operations, so its loops unroll and its lists live in registers. LLVM selects the instructions,
so the same code serves AVX2, AVX-512 and NEON.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

_CPU_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
LANES = 16 if "+avx512bw" in _CPU_FEATURES else 8

_INT32 = ir.IntType(32)
_X86_DOT_INTRINSICS = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}


@dataclass(frozen=True)
class Vector:
    """`LANES` numbers: floating-point, or int32 that can only be added."""

    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: Self) -> Self:
        if self.value.type.element == _INT32:
            return type(self)(self.builder, self.builder.add(self.value, other.value))
        return self._emit_float_operation(self.builder.fadd, other)

    def __sub__(self, other: Self) -> Self:
        return self._emit_float_operation(self.builder.fsub, other)

    def __mul__(self, other: Self) -> Self:
        return self._emit_float_operation(self.builder.fmul, other)

    def __truediv__(self, other: Self) -> Self:
        return self._emit_float_operation(self.builder.fdiv, other)

    def as_pairs(self) -> "Int16Pairs":
        """Reinterpret each int32 as two int16."""
        pair_type = ir.VectorType(ir.IntType(16), 2 * LANES)
        return Int16Pairs(self.builder, self.builder.bitcast(self.value, pair_type))

    def _emit_float_operation(self, operation: Callable[..., ir.Value], other: Self) -> Self:
        # "contract" lets a product and a sum become one instruction. Nothing is reordered.
        return type(self)(self.builder, operation(self.value, other.value, flags=("contract",)))


@dataclass(frozen=True)
class Int16Pairs:
    """`LANES` pairs of int16, so that one instruction does twice the work of a `Vector`'s."""

    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: Self) -> Self:
        return type(self)(self.builder, self.builder.add(self.value, other.value))

    def __mul__(self, other: Self) -> Self:
        return type(self)(self.builder, self.builder.mul(self.value, other.value))

    def replace_odd_elements(self, other: Self) -> Self:
        """Return the first element of each of these pairs, with the second from `other`."""
        mask = _create_shuffle_mask(i + 2 * LANES * (i % 2) for i in range(2 * LANES))
        blended = self.builder.shuffle_vector(self.value, other.value, mask)
        return type(self)(self.builder, blended)

    def dot(self, other: Self) -> Vector:
        """Return the dot product of corresponding pairs, as int32."""
        builder, wide_type = self.builder, ir.VectorType(_INT32, 2 * LANES)
        if "+avx2" in _CPU_FEATURES:  # One instruction, which LLVM does not always find by itself.
            signature = ir.FunctionType(ir.VectorType(_INT32, LANES), [self.value.type] * 2)
            function = cgutils.get_or_insert_function(
                builder.module, signature, _X86_DOT_INTRINSICS[LANES]
            )
            return Vector(builder, builder.call(function, [self.value, other.value]))
        products = builder.mul(
            builder.sext(self.value, wide_type), builder.sext(other.value, wide_type)
        )
        even, odd = (
            builder.shuffle_vector(
                products, products, _create_shuffle_mask(range(start, 2 * LANES, 2))
            )
            for start in (0, 1)
        )
        return Vector(builder, builder.add(even, odd))


@dataclass(frozen=True)
class VectorPointer:
    """A pointer into a contiguous array, which is indexed in whole vectors."""

    builder: ir.IRBuilder
    pointer: ir.Value
    vector_type: ir.VectorType

    def __getitem__(self, index: int) -> Vector:
        return Vector(
            self.builder, self.builder.load(self._get_address(index), align=4, typ=self.vector_type)
        )

    def __setitem__(self, index: int, vector: Vector) -> None:
        """Store a vector. Integers stored in a floating-point array are converted."""
        value = vector.value
        if value.type != self.vector_type:
            value = self.builder.sitofp(value, self.vector_type)
        self.builder.store(value, self._get_address(index), align=4)

    def broadcast(self, index: int) -> Vector:
        """Return the scalar at `index`, which counts scalars, in every lane."""
        scalar = self.builder.load(self.builder.gep(self.pointer, [_INT32(index)]))
        first = self.builder.insert_element(self.vector_type(ir.Undefined), scalar, _INT32(0))
        splat = self.builder.shuffle_vector(first, first, _create_shuffle_mask([0] * LANES))
        return Vector(self.builder, splat)

    def _get_address(self, index: int) -> ir.Value:
        address = self.builder.gep(self.pointer, [_INT32(index * LANES)])
        return self.builder.bitcast(address, self.vector_type.as_pointer())


def _create_shuffle_mask(values: Iterable[int]) -> ir.Constant:
    indices = list(values)
    return ir.VectorType(_INT32, len(indices))(indices)


def compile_unrolled(emit: Callable[..., None]) -> Any:
    """Make `emit` a Numba intrinsic, which takes integer literals, and arrays as pointers."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        def convert_argument(numba_type: Any, value: ir.Value) -> Any:
            if isinstance(numba_type, types.Literal):
                return numba_type.literal_value
            element_type = context.get_data_type(numba_type.dtype)
            pointer = context.make_array(numba_type)(context, builder, value).data
            return VectorPointer(builder, pointer, ir.VectorType(element_type, LANES))

        emit(*map(convert_argument, signature.args[0], cgutils.unpack_tuple(builder, values[0])))

    def infer_types(_: Any, *arguments: Any) -> Any:
        return types.void(types.StarArgTuple.from_types(arguments)), generate_code

    return intrinsic(prefer_literal=True)(infer_types)
