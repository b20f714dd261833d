"""A kernel with its parameters, called on NumPy arrays: broadcasting, `out=`, threads and faults."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from torqline._backends.kernel import Code, Kernel
from torqline._backends.llvm import jit
from torqline._backends.llvm.entry import Descriptor, Plans, built_in, plain_key
from torqline._backends.llvm.entry_code import WORTH_READING_IN_PLACE
from torqline._backends.llvm.rows import Layout
from torqline._backends.llvm.target import OUT_OF_MEMORY
from torqline._backends.threads import WORTH_SHARING, share
from torqline._base.arrays import Floats, allocate, as_rows, check_memory, check_out, leading_shape
from torqline._base.errors import TorqlineError
from torqline._base.labels import in_order

_WORTH_RELEASING_GIL = 10e-6  # s
_WORTH_FOLDING = 2_000_000  # rows
_DOUBLE, _SINGLE = np.dtype("f8"), np.dtype("f4")

Layouts = tuple[Layout, ...]
_Runner = Callable[
    [Sequence[Floats], Sequence[Floats]], float
]  # fills the outputs, and gives the largest fault


def checked_dtype(dtype: Any) -> np.dtype[Any]:
    if dtype is None or dtype in (np.float64, "float64", float):
        return _DOUBLE
    if dtype in (np.float32, "float32"):
        return _SINGLE
    raise TorqlineError(f"dtype is {dtype!r}, but must be float64 or float32.")


def layout_of(array: Floats) -> Layout:
    """How a kernel can read an array in place. Its size is 0 if none can."""
    if array.dtype in (_DOUBLE, _SINGLE) and array.flags.aligned:
        if array.flags.c_contiguous:
            return Layout(array.itemsize)
        if array.ndim == 2 and array.itemsize in array.strides:
            return Layout(array.itemsize, int(array.strides[1] != array.itemsize))
    return Layout(0)


def _words(values: Sequence[int]) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)


def _dense(array: Floats, dtype: np.dtype[Any]) -> Floats:
    usable = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    return array if usable else np.array(array, dtype, order="C")


class Call:
    """`run` gives the one output, or all of them as a `result`, which is a kind of tuple.

    With `may_fold`, long work earns a second, lean kernel, which leaves out what these parameters make zero.
    """

    def __init__(
        self,
        kernel: Kernel,
        parameters: Sequence[float] = (),
        result: type[Any] | None = None,
        may_fold: bool = False,
    ) -> None:
        self.kernel, self.definition, self.parameters = kernel, kernel.definition, parameters
        self.result = result or (tuple if len(self.definition.outputs) > 1 else None)
        self._may_fold, self._rows_run = may_fold, 0
        self._descriptors: dict[tuple[np.dtype[Any], Layouts], Descriptor] = {}
        self._forms: dict[tuple[np.dtype[Any], Layouts, bool, bool], tuple[Code, Floats, int]] = {}
        with jit.LOCK:
            self._target = jit.host()

    def _width(self, dtype: np.dtype[Any]) -> int:
        return self._target.lanes(dtype.itemsize, True).width if self._target else 1

    def _plain_layouts(self, dtype: np.dtype[Any]) -> Layouts:
        return (Layout(dtype.itemsize),) * len(self.definition.inputs)

    def descriptor(self, dtype: np.dtype[Any], layouts: Layouts) -> Descriptor:
        if (dtype, layouts) not in self._descriptors:
            shapes = [*self.definition.inputs.values(), *self.definition.outputs]
            made = Descriptor(shapes, layouts, dtype, self.result, self._width(dtype))
            self._descriptors.setdefault((dtype, layouts), made)
        return self._descriptors[dtype, layouts]

    @cached_property
    def _if_ordinary(self) -> Callable[..., Any]:
        """The native entry for float64 arrays. It returns None where it cannot answer."""
        count = len(self.definition.inputs)
        plan = self.descriptor(_DOUBLE, self._plain_layouts(_DOUBLE)).plan(range(count), None)
        plans = Plans()
        plans.add(plain_key(count), plan)
        return built_in(plans, lambda *_: None, lambda _: lambda *_: None, "kernel")

    def form(
        self, dtype: np.dtype[Any], batch: bool, layouts: Layouts = (), lean: bool = False
    ) -> tuple[Code, Floats, int]:
        """The code for one row or for blocks, its table, and the table's address. Once made, lean code is kept to."""
        layouts = layouts or self._plain_layouts(dtype)
        if (key := (dtype, layouts, batch, lean)) not in self._forms:
            with jit.LOCK:
                if key not in self._forms and self._target:
                    form = self._target, self._target.lanes(dtype.itemsize, batch), layouts
                    code = self.kernel.lean_code(*form, self.parameters) if lean else self.kernel.code(*form)
                    table = code.module.filled_table(self.parameters)
                    self._forms[key] = code, table, table.ctypes.data
                    self._enable(dtype, layouts)
        return self._forms.get((dtype, layouts, batch, True)) or self._forms[key]

    def _enable(self, dtype: np.dtype[Any], layouts: Layouts) -> None:
        """Gives the native entry the best code that there is. That for blocks comes last, and sets the limits."""
        for batch, lean in ((False, False), (True, False), (True, True)):
            if form := self._forms.get((dtype, layouts, batch, lean)):
                code, _, table = form
                most, brief = (
                    int(time / code.seconds_per_row) for time in (WORTH_SHARING, _WORTH_RELEASING_GIL)
                )
                self.descriptor(dtype, layouts).enable(batch, code.native.address, table, most, brief)

    def warm_up(self, dtype: Any) -> None:
        """Compiles all that plain arrays will ever need."""
        for batch, lean in [(False, False), (True, False), (True, self._may_fold)] if self._target else ():
            self.form(checked_dtype(dtype), batch, lean=lean)
        _ = self._if_ordinary

    def prepare(self, rows: float = math.inf, like: Call | None = None) -> None:
        """Compiles for up to so many plain rows, and for all that `like` has run on.

        A search calls it before it knows which kernels it needs, so that no value causes a compile.
        """
        if self._target:
            for batch in {False, rows >= self._width(_DOUBLE)}:
                self.form(_DOUBLE, batch)
            for dtype, layouts, batch, _ in tuple(like._forms) if like else ():  # noqa: SLF001
                self.form(dtype, batch, layouts)

    def run(self, values: Sequence[object], out: object = None, dtype: Any = None) -> Any:
        """Leading axes broadcast. `out` is an array, or one for each output."""
        inputs, dtype = self.definition.inputs, checked_dtype(dtype)
        named = {
            name: as_rows(
                name,
                x if type(x) is np.ndarray else in_order(name, x, self.definition.labels.get(name, ())),
                shape,
            )
            for (name, shape), x in zip(inputs.items(), values, strict=True)
        }
        single = all(x.ndim == len(shape) for x, shape in zip(named.values(), inputs.values(), strict=True))
        if single and out is None and dtype is _DOUBLE:  # lists or slices of one state
            answer = self._if_ordinary(*[_dense(x, dtype) for x in named.values()])
            if answer is not None:
                return answer
        leading = leading_shape(named, list(map(len, inputs.values())))
        rows, shapes = math.prod(leading), [leading + shape for shape in self.definition.outputs]
        destinations = None if out is None else check_out(out, shapes, dtype, bool(self.result))
        in_place = destinations and _can_write(destinations, list(named.values()))
        outputs = (
            list(map(np.asarray, destinations)) if destinations and in_place else allocate(shapes, dtype)
        )
        if rows:
            flat = [
                self._flat(x, leading, shape, dtype)
                for x, shape in zip(named.values(), inputs.values(), strict=True)
            ]
            results = [output.reshape(rows, -1) for output in outputs]
            run = self._runner(flat, rows, dtype)
            if run(flat, results):
                self._raise_fault(run, flat, results, leading)
        if destinations and not in_place:
            for destination, output in zip(destinations, outputs, strict=True):
                destination[...] = output
        answers = destinations or [output if output.ndim else output[()] for output in outputs]
        return tuple.__new__(self.result, answers) if self.result else answers[0]

    def _flat(
        self, array: Floats, leading: tuple[int, ...], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Floats:
        """(rows, entries) in a layout that a kernel can read, or (1, entries) if all rows are the same."""
        rows, size, axes = math.prod(leading), math.prod(shape), array.ndim - len(shape)
        if array.size == size or not any(array.strides[:axes]):
            return _dense(array[(0,) * axes + (...,)], dtype).reshape(1, size)
        if array.size != rows * size or not layout_of(array).size:
            check_memory([leading + shape], dtype.itemsize)
            array = np.broadcast_to(array, leading + shape)
        array = array.reshape(rows, size)
        return array if rows >= WORTH_READING_IN_PLACE and layout_of(array).size else _dense(array, dtype)

    def _runner(self, inputs: Sequence[Floats], rows: int, dtype: np.dtype[Any]) -> _Runner:
        """The best code for these inputs."""
        if not self._target:
            return partial(self.kernel.run_plain, self.parameters)
        self._rows_run += rows
        lean = self._may_fold and self._rows_run >= _WORTH_FOLDING and rows >= WORTH_READING_IN_PLACE
        layouts = tuple(map(layout_of, inputs))
        return partial(_run_rows, self.form(dtype, rows >= self._width(dtype), layouts, lean), layouts)

    def _raise_fault(
        self, run: _Runner, inputs: Sequence[Floats], outputs: Sequence[Floats], leading: tuple[int, ...]
    ) -> NoReturn:
        """Finds the first faulty row by halving, with the same code. Other code might round the fault away."""
        block = min(len(outputs[0]), self._width(outputs[0].dtype))

        def fault_in(first: int, last: int) -> float:
            rows = np.arange(first, max(last, first + block)).clip(
                max=last - 1
            )  # the last row fills the block
            part = [
                x if len(x) == 1 else np.asarray(x[rows], order="F" if layout_of(x).free_axis == 1 else "C")
                for x in inputs
            ]
            return run(part, [np.empty_like(output[: len(rows)]) for output in outputs])

        first, last = 0, len(outputs[0])
        while last - first > 1:
            middle = (first + last) // 2
            first, last = (first, middle) if fault_in(first, middle) else (middle, last)
        fault = fault_in(first, last)
        if fault in (0.0, OUT_OF_MEMORY):  # no row is at fault
            raise TorqlineError(
                "there is not enough memory to work on this robot. Free some, or use fewer threads.",
                code="too-large",
            )
        place = ", ".join(str(index) for index in np.unravel_index(first, leading)) if leading else ""
        raise TorqlineError(self.kernel.causes.explain(int(fault)), place=place and f"row {place}")

    def scan(self, ticks: int, start: Floats, *inputs: Floats) -> list[Floats]:
        """Runs the kernel `ticks` times over, each time with its last first output as its first input.

        `start` is (runs, entries), and each other input (ticks or 1, runs or 1, entries). Returns the states
        (ticks + 1, runs, entries), and each other output as (ticks, runs, …). Faults raise nothing here, and
        Ctrl-C is not heard, so take long work in pieces.
        """
        runs, (first, *shapes) = len(start), self.definition.outputs
        if any(len(x) not in (1, ticks) for x in inputs) or first != self.definition.input_sizes[:1]:
            raise ValueError(f"the shapes {[x.shape for x in inputs]} do not fit {ticks} ticks")
        states, *others = results = allocate(
            [(ticks + 1, runs, *first), *((ticks, runs, *x) for x in shapes)], _DOUBLE
        )
        states[0] = start
        if ticks and runs:
            self.scan_into([states, *inputs], [states[1:], *(x.reshape(ticks, runs, -1) for x in others)])
        return results

    def scan_into(self, inputs: Sequence[Floats], outputs: Sequence[Floats]) -> float:
        """Fills contiguous float64 `outputs`, (ticks, runs, entries), tick by tick. Returns the largest fault.

        An input is (rows, runs or 1, entries), and holds its last row if it has fewer than there are ticks.
        A state is carried by giving a contiguous `x` as an input and `x[1:]` as an output.
        """
        (ticks, runs, _), width = outputs[0].shape, self._width(_DOUBLE)
        wanted = [*self.definition.input_sizes, *map(math.prod, self.definition.outputs)]
        if (
            [x.shape[2:] for x in (*inputs, *outputs)] != [(size,) for size in wanted]
            or not all(len(x) and x.shape[1] in (1, runs) for x in inputs)
            or not all(x.shape[:2] == (ticks, runs) and layout_of(x) == Layout(8) for x in outputs)
        ):
            raise ValueError(f"the shapes {[x.shape for x in (*inputs, *outputs)]} do not fit this kernel")
        if not self._target:
            return max(
                self.kernel.run_plain(
                    self.parameters, [x[min(tick, len(x) - 1)] for x in inputs], [x[tick] for x in outputs]
                )
                for tick in range(ticks)
            )
        by_tick = runs > ticks * width  # Python takes the shorter loop
        in_place = by_tick and runs >= WORTH_READING_IN_PLACE
        inputs = [_readable(x, in_place) for x in inputs]
        layouts = tuple(Layout(8, -1 if x[0].flags.c_contiguous else 0) for x in inputs)
        code, _, table = self.form(_DOUBLE, runs >= width, layouts)
        width = code.module.lanes.width
        if not by_tick:
            inputs = [x.take(range(ticks), axis=0, mode="clip") if 1 < len(x) < ticks else x for x in inputs]
        arrays = [*(x if x.shape[1] == runs else x.repeat(width, axis=1) for x in inputs), *outputs]
        origins, lasts, tick_steps, run_steps = np.array(
            [(x.ctypes.data, len(x) - 1, x.strides[0], x.strides[1] * (x.shape[1] == runs)) for x in arrays],
            np.int64,
        ).T.copy()

        def each_tick(first: int, last: int) -> list[float]:
            addresses = origins + np.minimum(np.arange(ticks)[:, None], lasts) * tick_steps
            steps = run_steps.ctypes.data
            return [code.run(row, steps, table, first, last) for row in _row_addresses(addresses)]

        def each_block(first: int, last: int) -> list[float]:
            # To the kernel, a block of runs at tick t is the rows from t · width on.
            addresses = origins + np.minimum(np.arange(first, last, width), last - width)[:, None] * run_steps
            steps = _words((tick_steps * (lasts > 0) // width).tolist())
            return [code.run(row, steps, table, 0, ticks * width) for row in _row_addresses(addresses)]

        def work(first: int, last: int, _alive: object = (self, arrays)) -> float:
            faults = (each_tick if by_tick else each_block)(first, last)
            if OUT_OF_MEMORY in faults:
                raise MemoryError
            return max(faults)

        return share(work, runs, ticks * code.seconds_per_row, width)


def _run_rows(
    form: tuple[Code, Floats, int], layouts: Layouts, inputs: Sequence[Floats], outputs: Sequence[Floats]
) -> float:
    code, _, table = form
    rows, width = len(outputs[0]), code.module.lanes.width
    arrays = [*(x if len(x) == rows else x.repeat(width, axis=0) for x in inputs), *outputs]
    steps = [_step(x, layout) if len(x) == rows else 0 for x, layout in zip(inputs, layouts, strict=True)]
    addresses = (
        _words([array.ctypes.data for array in arrays]),
        _words([*steps, *(x[0].nbytes for x in outputs)]),
    )

    def work(first: int, last: int, _alive: object = (form, arrays)) -> float:
        return code.run(*addresses, table, first, last)

    return share(work, rows, code.seconds_per_row, width)


def _readable(array: Floats, in_place: bool) -> Floats:
    """(rows, runs, entries) of float64. With `in_place`, it is enough that the entries of each run are contiguous."""
    return array if in_place and layout_of(array[0]) == Layout(8, 0) else _dense(array, _DOUBLE)


def _row_addresses(array: Floats) -> range:
    first = array.ctypes.data
    return range(first, first + array.nbytes, array[0].nbytes)


def _step(array: Floats, layout: Layout) -> int:
    return array.strides[layout.free_axis] if layout.free_axis >= 0 else array[0].nbytes


def _can_write(outs: Sequence[Floats], inputs: list[Floats]) -> bool:
    """Whether a kernel may write straight into these arrays."""
    plain = all(layout_of(out) == Layout(out.itemsize) for out in outs)
    return plain and not any(np.may_share_memory(out, x) for out in outs for x in inputs)
