"""Products of dense matrices as IR: loops over tiles whose sums stay in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torqline._backends.llvm.ir import Function, Lanes

_SUMS = 8  # at once: enough to hide a multiply-add's latency, and few enough for 16 registers


def product_function(
    name: str, shape: Sequence[int], strides: Sequence[int], lanes: Lanes, left: Lanes, vector: int
) -> str:
    """result ← left · right, as `Multiply` has it. Each entry holds `lanes`, or in the left matrix `left`.

    A vector has `vector` floats. It runs along the lanes if there are any, or else along what is contiguous.
    """
    f = Function(f"internal void @{name}(ptr noalias %result, ptr %left, ptr %right)")
    (rows, inner, columns), (down, across) = shape, (x * left.bytes for x in strides)
    wide = lanes if lanes.width > 1 else Lanes(lanes.size, vector)
    if columns == lanes.width == 1 and strides[1] == 1 and inner > 1:
        _dots(f, wide, rows, inner, down)
    elif columns == lanes.width == 1 and strides[0] == 1:  # resultᵀ = rightᵀ · leftᵀ
        _rows(f, wide, left, (1, inner, rows), ("%right", 0, lanes.size), ("%left", across))
    else:
        size = rows, inner, columns * lanes.width
        _rows(f, wide, left, size, ("%left", down, across), ("%right", columns * lanes.bytes))
    f.line("ret void")
    return f.text()


def _tiled(f: Function, count: int, size: int, tile: Callable[[str, int], None]) -> None:
    """`tile(first, length)` in a loop over the whole ones, and once more for the rest."""
    if whole := count - count % size:
        with f.loop(0, whole, size) as first:
            tile(first, size)
    if count > whole:
        tile(str(whole), count - whole)


def _at(f: Function, base: str, index: str, stride: int) -> str:
    return f.address(base, f.times(index, stride))


def _load(f: Function, wide: Lanes, address: str, offset: int, length: int) -> str:
    """A vector that reads only so many floats, and has zeros after them."""
    if length >= wide.width:
        return f.load(wide.type, address, offset)
    kind = f"<{length} x {wide.element}>"
    return f.shuffle(
        kind, f.load(kind, address, offset), "zeroinitializer", [min(i, length) for i in range(wide.width)]
    )


def _rows(
    f: Function,
    wide: Lanes,
    factor: Lanes,
    shape: Sequence[int],
    left: tuple[str, int, int],
    right: tuple[str, int],
) -> None:
    """Each row of the result is Σ left[i, k] · right[k, :]. A matrix is its address and its strides in bytes."""
    rows, inner, columns = shape
    vectors = min(-(-columns // wide.width), max(2, _SUMS // rows))

    def tile(row: str, height: int, column: str, length: int) -> None:
        starts = range(0, length, wide.width)
        sums = [wide.literal(0.0 if inner > 1 else -0.0)] * height * len(starts)  # one product keeps its sign
        factors, sources = _at(f, left[0], row, left[1]), _at(f, right[0], column, wide.size)
        with f.loop(0, inner, carried=(wide.type, sums)) as k:
            source, own = _at(f, sources, k, right[1]), _at(f, factors, k, left[2])
            values = [_load(f, wide, source, x * wide.size, length - x) for x in starts]
            for i in range(height):
                scale = f.load(factor.type, own, i * left[1])
                scale = scale if factor == wide else f.spread(wide, scale)
                for j, value in enumerate(values, i * len(values)):
                    sums[j] = f.call(wide, "fmuladd", scale, value, sums[j])
        corner = _at(f, _at(f, "%result", row, columns * wide.size), column, wide.size)
        for place, total in enumerate(sums):
            i, j = divmod(place, len(starts))
            count = min(wide.width, length - starts[j])
            part = f.shuffle(wide.type, total, "poison", range(count))
            f.store(f"<{count} x {wide.element}>", part, corner, (i * columns + starts[j]) * wide.size)

    def band(row: str, height: int) -> None:
        _tiled(f, columns, vectors * wide.width, lambda column, length: tile(row, height, column, length))

    _tiled(f, rows, _SUMS // vectors, band)


def _dots(f: Function, wide: Lanes, rows: int, inner: int, down: int) -> None:
    """Each entry of the result is the dot product of a contiguous row and the one column."""
    whole = inner - inner % wide.width

    def band(row: str, height: int) -> None:
        sums, first = ["zeroinitializer"] * height, _at(f, "%left", row, down)

        def add(k: str, length: int) -> None:
            own, value = (
                _at(f, first, k, wide.size),
                _load(f, wide, _at(f, "%right", k, wide.size), 0, length),
            )
            sums[:] = [
                f.call(wide, "fmuladd", _load(f, wide, own, i * down, length), value, x)
                for i, x in enumerate(sums)
            ]

        if whole:
            with f.loop(0, whole, wide.width, (wide.type, sums)) as k:
                add(k, wide.width)
        if inner > whole:
            add(str(whole), inner - whole)
        reduction, result = wide.intrinsic("vector.reduce.fadd"), _at(f, "%result", row, wide.size)
        for i, x in enumerate(sums):
            total = f.value(f"call reassoc {wide.element} {reduction}({wide.element} 0.0, {wide.type} {x})")
            f.store(wide.element, total, result, i * wide.size)

    _tiled(f, rows, _SUMS, band)
