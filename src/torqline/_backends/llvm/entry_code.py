"""The way from Python into any kernel: one METH_FASTCALL | METH_KEYWORDS function. `entry.py` fills its tables.

It takes the arguments apart into arrays and a key. The key holds the keywords, each array's layout, and every other
value. It finds a plan, which says which kernel to run and which array goes where. All else goes back to Python.
"""

from __future__ import annotations

from collections.abc import Collection
from types import SimpleNamespace

from torqline._backends.llvm.ir import ATTRIBUTES
from torqline._backends.llvm.words import Procedure, Word

PREFIX = "torqline_"
MOST = 512  # arrays, and entries of a key
MOST_AXES = 4
WORTH_READING_IN_PLACE = 256  # rows; a shorter batch in an unusual layout is copied, which needs no new code

# Places, in words: in an ndarray; in the entry's own tuple; in a plan; in a descriptor; in its record of an array.
TYPE, DATA, RANK, SHAPE, STRIDES, _, DTYPE, FLAGS = range(1, 9)
DTYPE_CODES = 3  # in a dtype: its kind, its character and its byte order, a byte each
_PLANS, _FALLBACK, _LEARN, _KNOWN = range(4)
_DESCRIPTOR, _GIVEN, _SOURCES = range(3)
INPUTS, ARRAYS, RESULT_DTYPE, RESULT_TYPE, WIDTH, MOST_ROWS, BRIEF_ROWS, CODES, RECORDS = (*range(8), 11)
_OWN_RANK, _ROW_BYTES, _FREE_AXIS, _OWN_SHAPE, RECORD_WORDS = (*range(4), 3 + MOST_AXES)
# In what `collect` fills: two counts, the key's entries, and the arrays.
_KEYS, _FOUND, _KEY, _ARRAY = (*range(3), 2 + MOST)
# In a record of a known key: the next record, the plan, the key's length, and the addresses of its entries.
_NEXT, _PLAN, _LENGTH, _ENTRIES = range(4)
TYPE_FLAGS, HEAP_TYPE, TUPLE_TYPE = 21, 1 << 9, 1 << 26
_CONTIGUOUS, _ALIGNED, _WRITEABLE, _INT = 0x1, 0x100, 0x400, 0xFFFFFFFF
_FLOAT_VALUE = 16  # bytes into a Python float


def entry_text(outside: Collection[str]) -> str:
    """`outside` names Python's and NumPy's functions and objects. Each is linked as a symbol, with `PREFIX`."""
    collect = Procedure("collect", "into", "value")
    entry = Procedure("entry", "self", "arguments", "count", "keywords")
    frozen = Procedure("frozen", "self", "value")
    for f, write in ((collect, _collect), (entry, _entry), (frozen, _frozen)):
        names = {name: f.word(f"ptrtoint (ptr @{PREFIX}{name} to i64)") for name in outside}
        write(f, SimpleNamespace(collect=f.word("ptrtoint (ptr @collect to i64)"), **names))
        f.line("unreachable")
    symbols = "".join(f"@{PREFIX}{name} = external global i8\n" for name in outside)
    return symbols + collect.text() + entry.text() + frozen.text() + ATTRIBUTES


def _has_dtype(array: Word, dtype: Word) -> Word:
    """By value: an array that was pickled has a dtype object of its own."""
    return (array[DTYPE][DTYPE_CODES] & 0xFFFFFF).equals(dtype[DTYPE_CODES] & 0xFFFFFF)


def _gather(f: Procedure, array: Word, into: Word) -> None:
    """Copies a float64 array of one or two axes, whatever its strides."""
    last = (array[RANK] & _INT) - 1
    columns, step = array[SHAPE][last], array[STRIDES][last]
    with f.each(0, f.choose(last, array[SHAPE][0], 1)) as row:
        source, copy = array[DATA] + row * array[STRIDES][0], into + row * columns * 8
        with f.each(0, columns) as column:
            copy[column] = (source + column * step)[0]


def _frozen(f: Procedure, py: SimpleNamespace) -> None:
    """A METH_O function: a read-only copy of a plain array of three float64 numbers, or None for all else."""
    value = f.parameters[1]
    f.require(value[TYPE].equals(py.ndarray))
    f.require(_has_dtype(value, py.float64) * (value[FLAGS] & _ALIGNED) * (value[RANK] & _INT).equals(1))
    f.require(value[SHAPE][0].equals(3))
    py.Py_IncRef(py.float64)
    made = py.PyArray_NewFromDescr(py.ndarray, py.float64, 1, value[SHAPE], 0, 0, 0, 0)
    with f.when(made):
        _gather(f, value, made[DATA])
        made[FLAGS] = made[FLAGS] & ~_WRITEABLE
    f.give(made)
    f.label("refuse")
    py.Py_IncRef(py.none)
    f.give(py.none)


def _collect(f: Procedure, py: SimpleNamespace) -> None:
    """Adds one value to the key and the arrays. Returns 0 if it cannot."""
    into, value = f.parameters
    kind, item = value[TYPE], f.stack(3)  # a place in a dict, with its key and its value

    def append(count: int, first: int, word: Word) -> None:
        f.require(into[count] < MOST)
        into[into[count] + first] = word
        into[count] += 1

    def take_array(layout: Word) -> None:
        append(_KEYS, _KEY, py.layouts[layout])
        append(_FOUND, _ARRAY, value)
        f.give(1)

    with f.when(kind.equals(py.ndarray)):
        single, double = _has_dtype(value, py.float32), _has_dtype(value, py.float64)
        f.require((single | double) * (value[FLAGS] & _ALIGNED))
        with f.when(value[FLAGS] & _CONTIGUOUS):
            take_array(single)
        rank = value[RANK] & _INT
        with f.when(double * (rank < 3) * (value[SHAPE][0] < WORTH_READING_IN_PLACE)):  # it will be gathered
            take_array(f.word(0))
        f.require(rank.equals(2))
        for order, axis in ((1, 1), (2, 0)):  # as in `rows.LAYOUTS`
            with f.when(value[STRIDES][axis].equals(f.choose(single, 4, 8))):
                take_array(single + 2 * order)
        f.give(0)
    with f.when(kind.equals(py.float) | kind.equals(py.numpy_float)):
        take_array(f.word(0))
    with f.when(kind.equals(py.list) | (kind[TYPE_FLAGS] & TUPLE_TYPE)):
        append(_KEYS, _KEY, kind)
        with f.each(0, value[2]) as i:  # its length
            entry = f.choose(kind.equals(py.list), py.PyList_GetItem, py.PyTuple_GetItem)(value, i)
            f.require(py.collect(into, entry))
        append(_KEYS, _KEY, py.Ellipsis)
        f.give(1)
    with f.when(kind.equals(py.dict)):
        append(_KEYS, _KEY, kind)
        item[0] = 0
        with f.each(0, py.PyDict_Size(value)):
            f.require(py.PyDict_Next(value, item, item + 8, item + 16) & _INT)
            f.require(py.collect(into, item[1]))
            f.require(py.collect(into, item[2]))
        append(_KEYS, _KEY, py.Ellipsis)
        f.give(1)
    with f.when(kind[TYPE_FLAGS] & HEAP_TYPE), f.when(py.PyType_IsSubtype(kind, py.Bundle) & _INT):
        append(_KEYS, _KEY, kind)
        contents = py.PyObject_GetAttr(value, py.contents)
        f.require(contents)
        py.Py_DecRef(contents)  # the bundle keeps it alive
        f.give(py.collect(into, contents))
    append(_KEYS, _KEY, value)
    f.give(1)
    f.label("refuse")
    f.give(0)


def _entry(f: Procedure, py: SimpleNamespace) -> None:
    state, arguments, count, keywords = f.parameters
    found, shape, used = f.stack(_ARRAY + MOST), f.stack(MOST_AXES + 2), f.stack(4)
    objects, pointers, steps, batched, scattered, ends = (f.stack(MOST) for _ in range(6))
    plan = _plan(f, py, found, used)
    descriptor, given = plan[_DESCRIPTOR], plan[_GIVEN]
    inputs, arrays = descriptor[INPUTS], descriptor[ARRAYS]

    def record(i: Word) -> Word:
        return descriptor + (i * RECORD_WORDS + RECORDS) * 8

    # Each given array is one row, or has as many rows as the others. shape[0] is that number, or 0 if none has.
    shape[0] = used[2] = 0
    with f.each(0, given) as i:
        array = objects[i] = found[plan[i + _SOURCES] + _ARRAY]
        own, is_array = record(i), array[TYPE].equals(py.ndarray)
        pointers[i], steps[i], batched[i], scattered[i] = array + _FLOAT_VALUE, 0, 0, 0
        f.require(is_array | (own[_OWN_RANK].equals(0) & (i < inputs)))
        with f.when(is_array):
            leading = batched[i] = (array[RANK] & _INT) - own[_OWN_RANK]
            f.require(leading.equals(1) | (leading.equals(0) & own[_FREE_AXIS].equals(-1)))
            with f.each(0, own[_OWN_RANK]) as axis:
                f.require(array[SHAPE][axis + leading].equals(own[axis + _OWN_SHAPE]))
            with f.when(inputs <= i):
                f.require(leading.equals(shape[0].differs(0)) * (array[FLAGS] & _WRITEABLE))
            pointers[i] = array[DATA]
            with f.when((array[FLAGS] & _CONTIGUOUS).equals(0) & own[_FREE_AXIS].equals(-1)):
                f.require(i < inputs)
                scattered[i] = used[2] = 1
            with f.when(leading):
                length = array[SHAPE][0]
                f.require(
                    (length - 1 < descriptor[MOST_ROWS]) & (shape[0].equals(0) | shape[0].equals(length))
                )
                shape[0], steps[i] = length, own[_ROW_BYTES]
                with f.when(own[_FREE_AXIS].differs(-1)):
                    steps[i] = array[STRIDES][own[_FREE_AXIS]]
    leading = shape[0].differs(0)
    rows = f.choose(leading, shape[0], 1)
    wide = descriptor[WIDTH] <= rows
    kernel, table = descriptor[wide * 2 + CODES], descriptor[wide * 2 + CODES + 1]
    f.require(kernel)

    with f.when(inputs < given), f.each(0, given) as i:  # `out` may share no byte with another array
        array, starts = objects[i], found  # which is no longer needed
        starts[i], ends[i] = pointers[i], pointers[i] + record(i)[_ROW_BYTES] * f.choose(batched[i], rows, 1)
        with f.when(scattered[i]):
            ends[i] = pointers[i] + 8
            with f.each(0, array[RANK] & _INT) as axis:
                span = array[STRIDES][axis] * (array[SHAPE][axis] - 1)
                side = f.choose(span < 1 << 62, ends, starts)  # a negative stride reaches back
                side[i] += span
        with f.when(inputs <= i), f.each(0, i) as j:
            f.require((ends[i] <= starts[j]) | (ends[j] <= starts[i]))

    def release(first: Word, last: Word) -> None:
        with f.each(first, last) as k:
            py.Py_DecRef(objects[k])

    with f.each(given, arrays) as i:
        own, dtype = record(i), descriptor[RESULT_DTYPE]
        for place in range(MOST_AXES):
            shape[place + 1] = own[_OWN_SHAPE + place]
        py.Py_IncRef(dtype)
        axes = f.choose(leading, shape, shape + 8)
        made = objects[i] = py.PyArray_NewFromDescr(
            py.ndarray, dtype, own[_OWN_RANK] + leading, axes, 0, 0, 0, 0
        )
        with f.when(made.equals(0)):
            release(given, i)
            f.give(0)
        pointers[i], steps[i] = made[DATA], own[_ROW_BYTES]
    with f.each(inputs, given) as i:
        py.Py_IncRef(objects[i])

    def copied_rows(i: Word) -> Word:
        """A scattered input is gathered, and a block reads `width` copies of one that all rows share."""
        return f.choose(batched[i], scattered[i] * rows, f.choose(wide, descriptor[WIDTH], scattered[i]))

    used[0] = used[3] = 0
    with f.when(wide | used[2]), f.each(0, inputs) as i:
        used[0] += copied_rows(i) * record(i)[_ROW_BYTES]
    with f.when(used[0]):
        used[0] = used[3] = py.PyMem_Malloc(used[0])
        f.require(used[0], "failed")
        with f.each(0, inputs) as i, f.when(copied_rows(i)):
            size, copy = record(i)[_ROW_BYTES], used[0]
            with f.when(scattered[i]):
                _gather(f, objects[i], copy)
                pointers[i] = copy
            with f.when(batched[i].equals(0)), f.each(scattered[i], copied_rows(i)) as lane:
                py.memcpy(copy + lane * size, pointers[i], size)
            pointers[i], used[0] = copy, copy + copied_rows(i) * size

    long = descriptor[BRIEF_ROWS] < rows
    with f.when(long):
        with f.each(0, inputs) as i:  # another thread may now empty a list that holds one
            py.Py_IncRef(objects[i])
        used[1] = py.PyEval_SaveThread()
    fault = f.word(
        f.value(f"bitcast double {kernel(pointers, steps, table, 0, rows, result='double')} to i64")
    )
    with f.when(long):
        py.PyEval_RestoreThread(used[1])
        release(f.word(0), inputs)
    with f.when(used[3]):
        py.PyMem_Free(used[3])

    with f.when(fault.equals(0)):
        with f.when(descriptor[RESULT_TYPE].equals(0)):
            with f.when(given.equals(inputs) & (objects[inputs][RANK] & _INT).equals(0)):
                f.give(py.PyArray_Return(objects[inputs]))  # a number
            f.give(objects[inputs])
        result = py.PyType_GenericAlloc(descriptor[RESULT_TYPE], arrays - inputs)
        with f.when(result):
            with f.each(inputs, arrays) as i:
                py.PyTuple_SetItem(result, i - inputs, objects[i])
            f.give(result)
    f.label("failed")
    release(inputs, arrays)
    f.label("refuse")  # Python does the work again, and explains any fault
    py.PyErr_Clear()
    f.give(py.PyObject_Vectorcall(py.PyTuple_GetItem(state, _FALLBACK), arguments, count, keywords))


def _plan(f: Procedure, py: SimpleNamespace, found: Word, local: Word) -> Word:
    """The plan for these arguments. For a new key, Python answers the call and makes a plan for the next."""
    state, arguments, count, keywords = f.parameters
    found[_KEYS], found[_FOUND], local[0] = 0, 0, count
    with f.when(keywords):
        local[0] += keywords[2]
        found[_KEYS], found[_KEY] = 1, py.keywords_follow
        f.require(py.collect(found, keywords))
    with f.each(0, local[0]) as i:
        f.require(py.collect(found, arguments[i]))

    # Most keys hold the very same objects each time. Comparing their addresses is quicker than hashing them.
    local[0] = py.PyTuple_GetItem(state, _KNOWN)[DATA]
    f.label("next_record")
    record = local[0] = local[0][_NEXT]
    with f.when(record):
        f.require(record[_LENGTH].equals(found[_KEYS]), "next_record")
        with f.each(0, found[_KEYS]) as i:
            f.require(record[i + _ENTRIES].equals(found[i + _KEY]), "next_record")
        local[0] = record[_PLAN]
        f.require(f.word(0), "planned")

    key = py.PyTuple_New(found[_KEYS])
    f.require(key)
    with f.each(0, found[_KEYS]) as i:
        py.Py_IncRef(found[i + _KEY])
        py.PyTuple_SetItem(key, i, found[i + _KEY])
    known = py.PyDict_GetItemWithError(py.PyTuple_GetItem(state, _PLANS), key)
    local[0] = 0
    with f.when(known.equals(0)), f.when(py.PyErr_Occurred().equals(0)):
        local[0] = py.PyObject_CallOneArg(py.PyTuple_GetItem(state, _LEARN), key)
    py.Py_DecRef(key)
    with f.when(local[0]):
        answer = py.PyObject_Vectorcall(local[0], arguments, count, keywords)
        py.Py_DecRef(local[0])
        f.give(answer)
    f.require(known)
    f.require(known[TYPE].equals(py.tuple))
    local[0] = py.PyTuple_GetItem(known, 0)[DATA]
    f.label("planned")
    return local[0]
