"""Explicit SIMD for Numba kernels.

A value of type `Lanes` is a short vector held in registers. It takes Python's operators, and a
scalar operand is converted to the lanes' own type, so float32 stays float32. LLVM maps the vectors
onto whatever the CPU has (SSE, AVX2, AVX-512 or NEON): nothing here names an instruction.

Loads and stores are unchecked and touch whole vectors, so rows need slack at their end.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from boxwood.runtime.jit import step

LANES = 16  # floats in the vectors of `load`
WIDE = 32  # values in the vectors of `load_wide`
PAIR = 2 * WIDE  # bytes in the vectors of `load_halves`


def _has_wide_registers() -> bool:
    features = config.CPU_FEATURES or get_host_cpu_features()
    return "+avx512f" in features.split(",")


# Floats in the vectors of `load_block`: as many as let four sums stay in the CPU's registers.
BLOCK = WIDE if _has_wide_registers() else LANES

Vector = Any  # in a kernel's annotations: a value of type `Lanes`, which only Numba can see

FLOAT_FLAGS = ("nsz", "arcp", "contract")
_BYTE, _SHORT, _INT32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)


class Lanes(types.Type):  # type: ignore[misc]
    """`count` values of one scalar type; booleans make a mask."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def shuffle(builder: Any, vector: Any, order: list[int], second: Any = None) -> Any:
    """For intrinsics: the lanes `order` of `vector`, followed by `second`."""
    picks = ir.Constant(ir.VectorType(_INT32, len(order)), order)
    return builder.shuffle_vector(vector, second or vector, picks)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    """`value` as `lanes`: a scalar is copied to every lane."""
    if isinstance(given, Lanes):
        return value
    scalar = context.cast(builder, value, given, lanes.dtype)
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(blank, scalar, _INT32(0)), [0] * lanes.count)


def _call(builder: Any, name: str, vector: Any) -> Any:
    signature = ir.FunctionType(vector.type, [vector.type])
    full_name = f"llvm.{name}.v{vector.type.count}f32"
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, [vector])


def _operator(function: Any, emit: Callable[..., Any], *, returns_mask: bool = False) -> None:
    """Let `function` take two vectors, or a vector and a scalar."""

    def typer(left: Any, right: Any) -> Any:
        vectors = {side for side in (left, right) if isinstance(side, Lanes)}
        if len(vectors) != 1:
            return None
        lanes = vectors.pop()
        return Lanes(types.boolean, lanes.count) if returns_mask else lanes

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = next(given for given in signature.args if isinstance(given, Lanes))
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, lanes) for pair in pairs))

    type_callable(function)(lambda context: typer)
    for operands in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        lower_builtin(function, *operands)(lower)


def _compare(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        if left.type.element == _BYTE:
            return builder.icmp_unsigned(symbol, left, right)
        if left.type.element == _SHORT:
            return builder.icmp_signed(symbol, left, right)
        return builder.fcmp_ordered(symbol, left, right)

    return emit


def _select(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(_compare(symbol)(builder, a, b), a, b)


def _arithmetic(on_floats: Any, on_integers: Any = None) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        if isinstance(left.type.element, ir.IntType):
            return on_integers(builder, left, right)
        return on_floats(builder, left, right, flags=FLOAT_FLAGS)

    return emit


_operator(operator.add, _arithmetic(ir.IRBuilder.fadd, ir.IRBuilder.add))
_operator(operator.iadd, _arithmetic(ir.IRBuilder.fadd, ir.IRBuilder.add))
_operator(operator.sub, _arithmetic(ir.IRBuilder.fsub, ir.IRBuilder.sub))
_operator(operator.mul, _arithmetic(ir.IRBuilder.fmul, ir.IRBuilder.mul))
_operator(operator.truediv, _arithmetic(ir.IRBuilder.fdiv))
_operator(operator.iand, ir.IRBuilder.and_)
_operator(operator.lt, _compare("<"), returns_mask=True)
_operator(operator.gt, _compare(">"), returns_mask=True)
_operator(min, _select("<"))
_operator(max, _select(">"))


def _elementwise(name: str) -> Any:
    def function(typing: Any, lanes: Any) -> Any:
        return lanes(lanes), lambda context, builder, _, values: _call(builder, name, values[0])

    return intrinsic(function)


absolute = _elementwise("fabs")
floor = _elementwise("floor")
sqrt = _elementwise("sqrt")


@intrinsic  # type: ignore[untyped-decorator]
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Lane by lane, `chosen` under the mask and `other` elsewhere. Scalars become float32."""
    lanes = chosen if isinstance(chosen, Lanes) else Lanes(types.float32, mask.count)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_broadcast(context, builder, *p, lanes) for p in pairs))

    return lanes(mask, chosen, other), lower


@intrinsic  # type: ignore[untyped-decorator]
def bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), lower


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(typing: Any, integer: Any) -> Any:
    """The number of bits that are set."""
    return integer(integer), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(typing: Any, integer: Any) -> Any:
    """The index of the lowest bit that is set."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return integer(integer), lower


def _pointer(context: Any, builder: Any, signature: Any, values: Any, count: int) -> Any:
    """The address of `array[index]` as that of `count` values; `index` is one int or a tuple."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        given = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    else:
        given = [(values[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    array = context.make_array(array_type)(context, builder, values[0])
    first = cgutils.get_item_pointer(context, builder, array_type, array, index)
    vector = ir.VectorType(context.get_data_type(array_type.dtype), count)
    return builder.bitcast(first, vector.as_pointer())


def load_at(
    context: Any, builder: Any, signature: Any, values: Any, count: int, offset: int
) -> Any:
    """For intrinsics: load `count` values, from `offset` values after `array[index]`."""
    first = _pointer(context, builder, signature, values, count)
    element = builder.bitcast(first, context.get_data_type(signature.args[0].dtype).as_pointer())
    return builder.load(
        builder.bitcast(builder.gep(element, [_INT32(offset)]), first.type), align=1
    )


def _as_float(builder: Any, vector: Any) -> Any:
    if isinstance(vector.type.element, ir.IntType):
        return builder.uitofp(vector, ir.VectorType(ir.FloatType(), vector.type.count))
    return vector


def loader(count: int, *, as_float: bool) -> Any:
    """Make a function that loads `count` values from `array[index]` on."""

    def function(typing: Any, array: Any, index: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = load_at(context, builder, signature, values, count, 0)
            return _as_float(builder, vector) if as_float else vector

        return Lanes(types.float32 if as_float else array.dtype, count)(array, index), lower

    return intrinsic(function)


@intrinsic  # type: ignore[untyped-decorator]
def load_pairs(typing: Any, array: Any, index: Any) -> Any:
    """Twice `LANES` values as floats: those at even indices, and those at odd ones."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = load_at(context, builder, signature, values, 2 * LANES, 0)
        parts = [shuffle(builder, both, list(range(k, 2 * LANES, 2))) for k in range(2)]
        vectors = [_as_float(builder, part) for part in parts]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(Lanes(types.float32, LANES), 2)(array, index), lower


@intrinsic  # type: ignore[untyped-decorator]
def load_halves(typing: Any, arrays: Any, index: Any) -> Any:
    """`WIDE` bytes from the same index of each of two arrays, as one vector."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        of_one = types.none(arrays.dtype, index)
        low, high = (
            load_at(context, builder, of_one, (array, values[1]), WIDE, 0)
            for array in cgutils.unpack_tuple(builder, values[0])
        )
        return shuffle(builder, low, list(range(PAIR)), high)

    return Lanes(types.uint8, PAIR)(arrays, index), lower


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache. The index may lie outside the array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _pointer(context, builder, signature, values, 1)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, second_level, data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(
            function, [builder.bitcast(address, cgutils.voidptr_t), read, second_level, data]
        )

    return types.none(array, index), lower


def _broadcaster(dtype: Any) -> Any:
    def function(typing: Any, array: Any, index: Any) -> Any:
        lanes, words = Lanes(dtype, PAIR), PAIR * dtype.bitwidth // 32

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            word = builder.load(_pointer(context, builder, signature, values, 1), align=4)
            repeated = shuffle(builder, word, [0] * words)
            return builder.bitcast(repeated, context.get_value_type(lanes))

        return lanes(array, index), lower

    return intrinsic(function)


def _converter(dtype: Any, instruction: Any) -> Any:
    def function(typing: Any, given: Any) -> Any:
        lanes = Lanes(dtype, given.count)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return instruction(builder, values[0], context.get_value_type(lanes))

        return lanes(given), lower

    return intrinsic(function)


def _zeros(count: int, dtype: Any = types.float32) -> Any:
    def function(typing: Any) -> Any:
        lanes = Lanes(dtype, count)
        return lanes(), lambda context, *_: ir.Constant(context.get_value_type(lanes), None)

    return intrinsic(function)


# Each load takes a C-contiguous uint8 or float32 array and the index of the first value.
load = loader(LANES, as_float=True)
load_wide = loader(WIDE, as_float=True)
load_block = loader(BLOCK, as_float=True)
load_integers = loader(LANES, as_float=False)  # this one takes int32
zeros = _zeros(LANES)
zeros_wide = _zeros(WIDE)
zeros_pair = _zeros(PAIR)
zeros_block = _zeros(BLOCK)
zero_shorts = _zeros(PAIR, types.int16)

# These fill a vector from one uint32 that holds the value four times, or twice. Spreading a whole
# word is a plain load, while spreading a byte or a short takes a shuffle as well.
repeat_byte = _broadcaster(types.uint8)
repeat_short = _broadcaster(types.int16)

signed_shorts = _converter(types.int16, ir.IRBuilder.sext)  # from bytes, read as signed
floats = _converter(types.float32, ir.IRBuilder.sitofp)  # from signed integers


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write float lanes from `array[index]` on. Bytes are rounded and clamped to 0..255."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[2]
        if array.dtype == types.uint8:
            half, low, high = (ir.Constant(vector.type, [x] * lanes.count) for x in (0.5, 0, 255))
            vector = _select(">")(builder, builder.fadd(vector, half, flags=FLOAT_FLAGS), low)
            vector = _select("<")(builder, vector, high)
            whole = builder.fptosi(vector, ir.VectorType(_INT32, lanes.count))
            vector = builder.trunc(whole, ir.VectorType(_BYTE, lanes.count))
        builder.store(vector, _pointer(context, builder, signature, values, lanes.count), align=1)

    return types.none(array, index, lanes), lower


@intrinsic  # type: ignore[untyped-decorator]
def transpose_bytes(typing: Any, source: Any, starts: Any, out: Any) -> Any:
    """Set `out[PAIR * k + n] = source[starts[n] + k]`, for `WIDE` starts and k below `LANES`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, starts, out = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args, values, strict=True)
        )

        def address(data: Any, index: Any, count: int) -> Any:
            vector = ir.VectorType(_BYTE, count)
            return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

        def row(n: int) -> Any:
            start = builder.load(builder.gep(starts, [_INT32(n)]))
            return builder.load(address(source, start, LANES), align=1)

        # Each half of the vectors is a square, which four rounds of interleaving transpose.
        rows = [shuffle(builder, row(n), [*range(WIDE)], row(n + LANES)) for n in range(LANES)]
        half = LANES // 2
        low = [at + k + side for at in (0, LANES) for k in range(half) for side in (0, WIDE)]
        high = [index + half for index in low]
        for _ in range(4):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [shuffle(builder, a, order, b) for a, b in pairs for order in (low, high)]
        for k, vector in enumerate(rows):
            builder.store(vector, address(out, _INT32(PAIR * k), WIDE), align=1)

    return types.none(source, starts, out), lower


Scalar = TypeVar("Scalar", bound=np.generic)

CACHE_LINE = 64  # bytes


@step
def first_aligned(array: NDArray[Any]) -> int:
    """The index of the first value that starts a cache line, for arrays made in a kernel."""
    return -np.int64(array.ctypes.data) % CACHE_LINE // array.itemsize  # type: ignore[return-value]


@step
def clear(rows: NDArray[Any]) -> None:
    """Set a C-contiguous array to zero. `rows[:] = 0` is slower, and slow to compile."""
    for index in range(rows.size):
        rows.flat[index] = 0


def aligned_empty(shape: tuple[int, ...], dtype: type[Scalar]) -> NDArray[Scalar]:
    """An array that starts on a cache line: a load across two lines costs twice as much."""
    return _aligned(np.empty, shape, dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: type[Scalar]) -> NDArray[Scalar]:
    """Like `aligned_empty`, filled with zeros."""
    return _aligned(np.zeros, shape, dtype)


def _aligned(
    allocate: Callable[..., NDArray[np.uint8]], shape: tuple[int, ...], dtype: type[Scalar]
) -> NDArray[Scalar]:
    block = allocate(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % CACHE_LINE
    return np.ndarray(shape, dtype, block, start)
