"""Explicit SIMD vectors for Numba.

A compiler vectorises the kernels' loops well only if the column count is a constant, which means
one compilation for each count. With explicit vectors, one compilation serves them all. `Lanes`
is an LLVM vector, so the same code runs on AVX-512, AVX2 and NEON. Arithmetic on it uses the
ordinary operators, and scalars broadcast.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
REGISTER_BYTES = 64 if _AVX512 else 32
# A strip is several registers at once: enough independent work to hide each one's latency.
STRIP_BYTES = 256 if _AVX512 else 64
_FLAGS = ("contract", "nsz")

Vector = Any  # a value of type `Lanes`, inside compiled code
Intrinsic = tuple[Any, Callable[..., Any]]  # a signature, and the function that emits its code


class Lanes(types.Type):
    """The Numba type of `count` floats in registers."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a register boundary, which NumPy does not promise."""
    memory = np.zeros(math.prod(shape) + REGISTER_BYTES // 4, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # the quickest way to it
    return np.ndarray(shape, dtype, memory, -address % REGISTER_BYTES)


def whole_registers(count: int, dtype: Any) -> int:
    """`count` rounded up to fill its last register."""
    return count + -count % (REGISTER_BYTES // np.dtype(dtype).itemsize)


def _lanes_of(array: Any, size: int) -> Lanes:
    return Lanes(array.dtype, size * 8 // array.dtype.bitwidth)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        indices = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    else:
        indices = zip([args[1]], [index_type], strict=True)
    position = [context.cast(builder, value, kind, types.intp) for value, kind in indices]
    array = context.make_array(array_type)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, position)
    return builder.bitcast(pointer, vector.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(picks))(picks))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    scalar = context.cast(builder, value, kind, lanes.dtype)
    blank = context.get_value_type(lanes)(ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return _shuffle(builder, first, blank, [0] * lanes.count)


def _elementwise(operation: Callable[..., Any], *kinds: Any) -> Intrinsic:
    """`operation(builder, *vectors)`, with any scalar arguments broadcast."""
    lanes = next(kind for kind in kinds if isinstance(kind, Lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return operation(builder, *(_broadcast(context, builder, *pair, lanes) for pair in pairs))

    return lanes(*kinds), emit


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    def operation(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=_FLAGS)

    class Typing(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            vectors = any(isinstance(kind, Lanes) for kind in args)
            return _elementwise(operation, *args)[0] if vectors else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _elementwise(operation, *signature.args)[1](context, builder, signature, args)

    for symbol in symbols:
        infer_global(symbol)(type("Typing", (Typing,), {}))
        for kinds in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
            lower_builtin(symbol, *kinds)(lower)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _define_vector(size: int) -> tuple[Any, Any, Any]:
    @intrinsic
    def length(_: Any, array: Any) -> Intrinsic:
        count = _lanes_of(array, size).count
        return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)

    @intrinsic
    def zeros(_: Any, array: Any) -> Intrinsic:
        lanes = _lanes_of(array, size)
        return lanes(array), lambda context, *_: context.get_value_type(lanes)(None)

    @intrinsic
    def read(_: Any, array: Any, index: Any) -> Intrinsic:
        lanes = _lanes_of(array, size)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = context.get_value_type(lanes)
            address = _address(context, builder, signature, args, vector)
            return builder.load(address, align=4, typ=vector)

        return lanes(array, index), emit

    return length, zeros, read


# `width(a)` elements of an array fill a register; `load(a, index)` reads them from `a[index]` on.
width, zero, load = _define_vector(REGISTER_BYTES)
strip_width, zero_strip, load_strip = _define_vector(STRIP_BYTES)


@intrinsic
def entry(_: Any, array: Any, index: Any, further: Any) -> Intrinsic:
    """The number that lies `further` along from `array[index]`, which must not be negative."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = context.get_value_type(array.dtype)
        address = _address(context, builder, signature, args, number)
        return builder.load(builder.gep(address, [args[2]]), typ=number)

    return array.dtype(array, index, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Intrinsic:
    """Write a vector from `array[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=4)

    return types.void(array, index, value), emit


@intrinsic
def transpose_square(_: Any, source: Any, corner: Any, target: Any, image: Any) -> Intrinsic:
    """Copy `width` × `width` entries from `source[corner]`, transposed, to `target[image]`."""
    lanes = _lanes_of(source, REGISTER_BYTES)
    half = lanes.count // 2
    zipped = [lane // 2 + lane % 2 * lanes.count for lane in range(lanes.count)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = context.get_value_type(lanes)

        def lines(at: int) -> list[Any]:
            first = _address(
                context, builder, types.void(*signature.args[at:]), args[at:], vector.element
            )
            array = context.make_array(signature.args[at])(context, builder, args[at])
            stride = builder.extract_value(array.shape, 1)
            steps = (builder.mul(stride, stride.type(line)) for line in range(lanes.count))
            return [builder.bitcast(builder.gep(first, [s]), vector.as_pointer()) for s in steps]

        rows = [builder.load(address, align=4, typ=vector) for address in lines(0)]
        for _ in range(half.bit_length()):  # so many perfect shuffles make a transposition
            rows = [
                _shuffle(builder, rows[i], rows[half + i], [pick + skip for pick in zipped])
                for i in range(half)
                for skip in (0, half)
            ]
        for row, address in zip(rows, lines(2), strict=True):
            builder.store(row, address, align=4)

    return types.void(source, corner, target, image), emit


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Intrinsic:
    """`then if a > b else otherwise` in each lane. NaN is above nothing."""

    def operation(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _elementwise(operation, a, b, then, otherwise)


@intrinsic
def lanes_above(_: Any, a: Any, b: Any) -> Intrinsic:
    """A number whose bit i says whether `a > b` in lane i."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(a.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), emit


def _call(builder: Any, name: str, value: Any) -> Any:
    suffix = f"v{value.type.count}{value.type.element.intrinsic_name}"
    kind = ir.FunctionType(value.type, [value.type])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, [value])


@intrinsic
def sqrt(_: Any, value: Any) -> Intrinsic:
    """The square root of each lane."""
    return _elementwise(lambda builder, vector: _call(builder, "sqrt", vector), value)


@intrinsic
def nearest_whole(_: Any, value: Any) -> Intrinsic:
    """Each lane rounded to a whole number."""
    return _elementwise(lambda builder, vector: _call(builder, "rint", vector), value)


def _bit_layout(lanes: Lanes) -> tuple[Any, int, int]:
    """The integer vector of the same size, the mantissa's bits and the exponent's bias."""
    info = np.finfo(lanes.dtype.name)
    return ir.VectorType(ir.IntType(info.bits), lanes.count), info.nmant, info.maxexp - 1


@intrinsic
def power_of_two(_: Any, whole: Any) -> Intrinsic:
    """2 to the power of whole numbers within the range of normal floats."""
    integers, mantissa, bias = _bit_layout(whole)

    def operation(builder: Any, vector: Any) -> Any:
        # Adding 2^mantissa leaves the whole number in the lowest bits.
        low = builder.fadd(vector, vector.type([2.0**mantissa + bias] * whole.count))
        bits = builder.shl(builder.bitcast(low, integers), integers([mantissa] * whole.count))
        return builder.bitcast(bits, vector.type)

    return _elementwise(operation, whole)


@intrinsic
def exponent(_: Any, value: Any) -> Intrinsic:
    """⌊log₂⌋ of positive normal floats."""
    integers, mantissa, bias = _bit_layout(value)

    def operation(builder: Any, vector: Any) -> Any:
        bits = builder.lshr(builder.bitcast(vector, integers), integers([mantissa] * value.count))
        return builder.sitofp(builder.sub(bits, integers([bias] * value.count)), vector.type)

    return _elementwise(operation, value)


def _sum_each(builder: Any, vectors: list[Any]) -> Any:
    """A float64 vector of each one's sum. Folding them in pairs shares the shuffles."""
    run = vectors[0].type.count
    while run > 1:
        paired = len(vectors) > 1
        pairs = zip(vectors[::2], vectors[1::2], strict=True) if paired else [vectors * 2]
        lanes = range(vectors[0].type.count * (2 if paired else 1))
        low = [lane for lane in lanes if lane % run < run // 2]
        high = [lane + run // 2 for lane in low]
        vectors = [
            builder.fadd(_shuffle(builder, a, b, low), _shuffle(builder, a, b, high))
            for a, b in pairs
        ]
        run //= 2
    return _widened(builder, vectors[0])


@intrinsic
def total(_: Any, value: Any) -> Intrinsic:
    """The sum of the lanes, as float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_sum_each(builder, [args[0]]), ir.IntType(32)(0))

    return types.float64(value), emit


@intrinsic
def add_totals(_: Any, array: Any, index: Any, values: Any) -> Intrinsic:
    """Add the sums of four vectors to four float64 entries, from `array[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _add_to(
            context,
            builder,
            signature,
            args,
            _sum_each(builder, cgutils.unpack_tuple(builder, args[2])),
        )

    return types.void(array, index, values), emit


@intrinsic
def add_lanes(_: Any, array: Any, index: Any, value: Any) -> Intrinsic:
    """Add a vector to float64 entries, from `array[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _add_to(context, builder, signature, args, _widened(builder, args[2]))

    return types.void(array, index, value), emit


def _widened(builder: Any, vector: Any) -> Any:
    doubles = ir.VectorType(ir.DoubleType(), vector.type.count)
    return vector if vector.type == doubles else builder.fpext(vector, doubles)


def _add_to(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> None:
    address = _address(context, builder, signature, args, vector.type)
    before = builder.load(address, align=8, typ=vector.type)
    builder.store(builder.fadd(before, vector), address, align=8)
