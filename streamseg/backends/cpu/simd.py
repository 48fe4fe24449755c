"""Vectors of sixteen 32-bit lanes, for loops that Numba compiles.

A vector is one register with AVX-512, two with AVX2 and four with NEON, so one loop serves every processor. Its lanes
are floats, and `+ - * /` take vectors and numbers. Only `pack`, `to_floats` and the `dot` functions see the same bits
as integers. The functions here write LLVM IR, so they can only be called from compiled code.

Indices are neither checked nor wrapped around. The last one may run past its axis, into the rows that follow.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
Vector: TypeAlias = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_ROUNDER = 1.5 * 2**23
"""Adding this to a float leaves the nearest integer in its low bits."""
_PAIR_INSTRUCTIONS = {
    "+avx512bw": (512, {8: "llvm.x86.avx512.pmaddubs.w.512", 16: "llvm.x86.avx512.pmaddw.d.512"}),
    "+avx2": (256, {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx2.pmadd.wd"}),
}
"""Each x86 feature has its register's bits, and the instructions that add the products of neighbouring integers."""
_WITH_SDOT = "apple-m", "neoverse-", "cortex-a76"
"""These Arm processors have a dot product of bytes, although LLVM leaves it out of their features."""


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _integers(bits: int, total_bits: int = 32 * LANES) -> Any:
    return ir.VectorType(ir.IntType(bits), total_bits // bits)


def _indices(values: Any) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), list(values))


class _Writer:
    """Writes the IR of one call, whose arguments are known by their positions."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, list(kinds), list(values)
        _, processor, features = context.codegen().magic_tuple()
        self.features = features.split(",")
        self.has_sdot = "+dotprod" in self.features or processor.startswith(_WITH_SDOT)

    def vector(self, position: int) -> Any:
        """Return an argument as a vector. A number is repeated in every lane."""
        kind, value = self.kinds[position], self.values[position]
        return value if kind == _VECTOR else self.repeated(self.context.cast(self.builder, value, kind, types.float32))

    def vectors(self) -> list[Any]:
        return [self.vector(position) for position in range(len(self.values))]

    def repeated(self, number: Any) -> Any:
        first = self.builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, _indices([0] * LANES))

    def address(self, target: Any) -> Any:
        """Point to a `target` in the array that is the first argument, at the indices that follow it."""
        context, builder, kind = self.context, self.builder, self.kinds[0]
        if (kind.dtype, kind.layout) != (types.float32, "C"):
            raise TypeError(f"Vectors are kept in contiguous arrays of float32, not in {kind}.")
        array = context.make_array(kind)(context, builder, self.values[0])
        indices = [context.cast(builder, self.values[i], self.kinds[i], types.intp) for i in range(1, kind.ndim + 1)]
        return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, indices), target.as_pointer())

    def call(self, name: str, result: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), operands)

    def by_register(self, name: str, register_bits: int, result_bits: int, *operands: Any) -> Any:
        """Call one of the processor's own instructions on each register of some integer vectors."""
        builder, parts = self.builder, []
        for start in range(0, 32 * LANES, register_bits):
            lanes = [(each, range(each.type.count * start // (32 * LANES), each.type.count)) for each in operands]
            registers = [
                builder.shuffle_vector(each, each, _indices(own[: register_bits // each.type.element.width]))
                for each, own in lanes
            ]
            parts.append(self.call(name, _integers(result_bits, register_bits), *registers))
        while len(parts) > 1:
            joined = _indices(range(2 * parts[0].type.count))
            parts = [builder.shuffle_vector(*parts[i : i + 2], joined) for i in range(0, len(parts), 2)]
        return parts[0]

    def add_pair_products(self, bits: int, sums: Any, one: Any, other: Any) -> Any:
        """Multiply integers of so many `bits`, and add each two neighbouring products to one sum of twice the bits."""
        builder, wide = self.builder, _integers(2 * bits)
        if feature := next((each for each in _PAIR_INSTRUCTIONS if each in self.features), None):
            register_bits, names = _PAIR_INSTRUCTIONS[feature]
            operands = (builder.bitcast(each, _integers(bits)) for each in (one, other))
            products = self.by_register(names[bits], register_bits, 2 * bits, *operands)
        else:
            pairs, shift = [builder.bitcast(each, wide) for each in (one, other)], wide([bits] * wide.count)
            low = builder.mul(*(builder.ashr(builder.shl(each, shift), shift) for each in pairs))
            products = builder.add(low, builder.mul(*(builder.ashr(each, shift) for each in pairs)))
        return builder.bitcast(builder.add(builder.bitcast(sums, wide), products), _FLOATS)

    def choose(self, comparison: str, one: Any, other: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(comparison, one, other), one, other)

    def reduce(self, combine: Callable[[Any, Any], Any]) -> Any:
        """Combine the lanes of the first argument into one number, half against half."""
        vector = self.vector(0)
        while (count := vector.type.count) > 1:
            halves = range(count // 2), range(count // 2, count)
            vector = combine(*(self.builder.shuffle_vector(vector, vector, _indices(half)) for half in halves))
        return self.builder.extract_element(vector, ir.IntType(32)(0))


def _instruction(result: Any) -> Callable[[Callable[[_Writer], Any]], Callable[..., Any]]:
    """Make a decorator that turns a function which writes IR into one that compiled code can call."""

    def decorate(write: Callable[[_Writer], Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            return write(_Writer(context, builder, signature.args[0], cgutils.unpack_tuple(builder, packed[0])))

        def typed(_: Any, *kinds: Any) -> Any:
            return result(types.StarArgTuple.from_types(kinds)), generate

        typed.__name__ = write.__name__
        function: Callable[..., Any] = intrinsic(typed)
        return function

    return decorate


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_Writer(context, builder, signature.args, values).vectors())

    type_callable(operation)(lambda _: lambda one, other: _VECTOR if _VECTOR in (one, other) else None)
    for kinds in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
        lower_builtin(operation, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@_instruction(_VECTOR)
def zeros(writer: _Writer) -> Any:
    """`zeros()` is zero, both as floats and as integers."""
    return _FLOATS([0.0] * LANES)


@_instruction(_VECTOR)
def load(writer: _Writer) -> Any:
    """`load(array, *indices)` is the vector that starts there."""
    return writer.builder.load(writer.address(_FLOATS), align=4)


@_instruction(_VECTOR)
def broadcast(writer: _Writer) -> Any:
    """`broadcast(array, *indices)` has that element in every lane."""
    return writer.repeated(writer.builder.load(writer.address(_FLOATS.element)))


@_instruction(types.none)
def store(writer: _Writer) -> Any:
    """`store(array, *indices, vector)` writes the vector from there on."""
    writer.builder.store(writer.vector(-1), writer.address(_FLOATS), align=4)
    return writer.context.get_dummy_value()


@_instruction(types.none)
def prefetch(writer: _Writer) -> Any:
    """`prefetch(array, *indices)` starts to bring that element into the cache. It may lie outside the array."""
    for_reading, second_level, data = map(ir.IntType(32), (0, 2, 1))
    writer.call("llvm.prefetch.p0", ir.VoidType(), writer.address(ir.IntType(8)), for_reading, second_level, data)
    return writer.context.get_dummy_value()


@_instruction(_VECTOR)
def multiply_add(writer: _Writer) -> Any:
    """`multiply_add(sums, one, other)` is `sums + one * other`. The compiler does not reorder a chain of these."""
    sums, one, other = writer.vectors()
    return writer.call(f"llvm.fmuladd.v{LANES}f32", _FLOATS, one, other, sums)


@_instruction(_VECTOR)
def maximum(writer: _Writer) -> Any:
    """`maximum(one, other)` compares lane by lane."""
    return writer.choose(">", *writer.vectors())


@_instruction(_VECTOR)
def minimum(writer: _Writer) -> Any:
    """`minimum(one, other)` compares lane by lane."""
    return writer.choose("<", *writer.vectors())


@_instruction(_VECTOR)
def square_root(writer: _Writer) -> Any:
    """`square_root(vector)` takes the root of each lane."""
    return writer.call(f"llvm.sqrt.v{LANES}f32", _FLOATS, writer.vector(0))


@_instruction(types.float32)
def total(writer: _Writer) -> Any:
    """`total(vector)` is the sum of its lanes."""
    return writer.reduce(writer.builder.fadd)


@_instruction(types.float32)
def largest(writer: _Writer) -> Any:
    """`largest(vector)` is its largest lane."""
    return writer.reduce(lambda one, other: writer.choose(">", one, other))


@_instruction(_VECTOR)
def pack(writer: _Writer) -> Any:
    """`pack(*vectors)` rounds two vectors to 16-bit integers, or four to bytes. Each lane gets one from each."""
    builder, words, bits = writer.builder, _integers(32), 32 // len(writer.values)
    packed = words(None)
    for index, vector in enumerate(writer.vectors()):
        rounded = builder.bitcast(builder.fadd(vector, _FLOATS([_ROUNDER] * LANES)), words)
        low = builder.and_(rounded, words([2**bits - 1] * LANES))
        packed = builder.or_(packed, builder.shl(low, words([index * bits] * LANES)))
    return builder.bitcast(packed, _FLOATS)


@_instruction(_VECTOR)
def to_floats(writer: _Writer) -> Any:
    """`to_floats(sums)` converts 32-bit integers."""
    return writer.builder.sitofp(writer.builder.bitcast(writer.vector(0), _integers(32)), _FLOATS)


@_instruction(_VECTOR)
def dot_shorts(writer: _Writer) -> Any:
    """`dot_shorts(sums, one, other)` adds the two products of each lane's 16-bit integers to its 32-bit sum."""
    return writer.add_pair_products(16, *writer.vectors())


@_instruction(_VECTOR)
def dot_bytes(writer: _Writer) -> Any:
    """`dot_bytes(partial, inputs, weights)` adds the four products of each lane's bytes to its partial sum.

    Inputs are from 0 to 127. Except on Arm, a partial sum is two sums of 16 bits: one for the first two bytes, and one
    for the last two. The caller must see that neither overflows.
    """
    builder, (partial, inputs, weights) = writer.builder, writer.vectors()
    if not writer.has_sdot:
        return writer.add_pair_products(8, partial, inputs, weights)
    operands = map(builder.bitcast, (partial, inputs, weights), map(_integers, (32, 8, 8)))
    return builder.bitcast(writer.by_register("llvm.aarch64.neon.sdot.v4i32.v16i8", 128, 32, *operands), _FLOATS)


@_instruction(_VECTOR)
def add_partial(writer: _Writer) -> Any:
    """`add_partial(sums, partial)` adds a partial sum of `dot_bytes` to 32-bit sums."""
    builder, (sums, partial) = writer.builder, writer.vectors()
    if not writer.has_sdot:
        return writer.add_pair_products(16, sums, partial, _integers(16)([1] * 2 * LANES))
    return builder.bitcast(builder.add(*(builder.bitcast(each, _integers(32)) for each in (sums, partial))), _FLOATS)
