"""Vectors of a row's pixels, in an order that makes neighbours and sums over cells cheap.

A span is `SPAN` pixels, ordered by phase: the first pixel of each of its cells, then the second of
each, and so on. It fills several registers. Most neighbours of one register's pixels are then in
another, so a filter along the row needs few loads, and a cell's sum is a sum of registers.

`phases` is `tuple(range(cell))`. Numba knows a tuple's length, so each size of cell is compiled
with its own constant shuffles.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from boxwood.runtime.jit import step
from boxwood.runtime.simd import BLOCK, FLOAT_FLAGS, Lanes, load_at, loader, shuffle

Phases = tuple[int, ...]

SPAN = 2 * BLOCK

_FLOATS = Lanes(types.float32, SPAN)

load_span = loader(SPAN, as_float=True)


@step
def index_of(x: int, phases: Phases) -> int:
    """Where pixel `x` lies in a row of spans."""
    cell = len(phases)
    return x - x % SPAN + x % cell * (SPAN // cell) + x % SPAN // cell


def _pixel_order(cell: int) -> list[int]:
    """The pixel in each lane."""
    return [x for phase in range(cell) for x in range(phase, SPAN, cell)]


def _join(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        both = list(range(2 * vectors[0].type.count))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(builder, first, both, second) for first, second in pairs]
    return vectors[0]


@intrinsic  # type: ignore[untyped-decorator]
def load_rgb(typing: Any, array: Any, index: Any, phases: Any) -> Any:
    """Spans of R, G and B from interleaved bytes. It reads 4 bytes past the last pixel."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Give each pixel a word, four at a time: that is one shuffle on every CPU.
        starts, spread = range(0, 3 * SPAN, 12), [3 * (n // 4) + n % 4 for n in range(16)]
        quads = [load_at(context, builder, signature, values, 16, start) for start in starts]
        integers = ir.VectorType(ir.IntType(32), SPAN)
        words = _join(builder, [shuffle(builder, quad, spread) for quad in quads])
        words = shuffle(builder, builder.bitcast(words, integers), _pixel_order(len(phases)))
        colours = []
        for shift in 0, 8, 16:
            colour = builder.lshr(words, integers([shift] * SPAN))
            colour = builder.and_(colour, integers([255] * SPAN))
            colours.append(builder.sitofp(colour, context.get_value_type(_FLOATS)))
        return context.make_tuple(builder, signature.return_type, colours)

    return types.UniTuple(_FLOATS, 3)(array, index, phases), lower


def _neighbour_loader(radius: int) -> Any:
    def function(typing: Any, array: Any, index: Any, phases: Any) -> Any:
        cell, count = len(phases), SPAN // len(phases)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def from_pixel(x: int) -> Any:
                """Pixel `x` of the span, and those a whole number of cells after it."""
                span, first = divmod(x // cell, count)
                start = span * SPAN + x % cell * count
                own, following = (
                    load_at(context, builder, signature, values, count, at)
                    for at in (start, start + SPAN)
                )
                return shuffle(builder, own, list(range(first, first + count)), following)

            parts = [from_pixel(x) for x in range(-radius, cell + radius)]
            spans = [_join(builder, parts[k : k + cell]) for k in range(2 * radius + 1)]
            return context.make_tuple(builder, signature.return_type, spans)

        return types.UniTuple(_FLOATS, 2 * radius + 1)(array, index, phases), lower

    return intrinsic(function)


# The span at an index, in the middle of those that start 1, or up to 5, pixels before and after it.
load_three = _neighbour_loader(1)
load_eleven = _neighbour_loader(5)


@intrinsic  # type: ignore[untyped-decorator]
def add_to_cells(typing: Any, array: Any, index: Any, span: Any, phases: Any) -> Any:
    """Add the pixels of each of the span's cells to one float, from `array[index]` on."""
    count = SPAN // len(phases)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = before = load_at(context, builder, signature, values, count, 0)
        for first in range(0, SPAN, count):
            phase = shuffle(builder, values[2], list(range(first, first + count)))
            total = builder.fadd(total, phase, flags=FLOAT_FLAGS)
        builder.store(total, before.operands[0], align=1)

    return types.none(array, index, span, phases), lower
