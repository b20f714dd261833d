"""The one function that XLA calls through its foreign function interface (FFI). It runs any kernel, with no Python.

The places of fields are in 64-bit words, from XLA's header xla/ffi/api/c_api.h. The handler follows a pointer only
if the fields beside it hold what they should. So under another layout it writes nothing, which a trial call shows.
"""

from __future__ import annotations

from typing import NamedTuple

from torqline._backends.llvm.ir import ATTRIBUTES
from torqline._backends.llvm.words import Procedure, Word

MAJOR_VERSION = 0  # XLA raises it when it moves a field

_EXTENSION, _ARGUMENTS, _RESULTS, _ATTRIBUTES = 1, 9, 14, 20  # in XLA_FFI_CallFrame
_TYPE, _METADATA = 1, 3  # in XLA_FFI_Metadata_Extension
_VERSION = 3  # in XLA_FFI_Metadata
_BUFFER_DATA, _RANK = 3, 4  # in XLA_FFI_Buffer
_ARRAY_DATA, _INT64 = 2, 5  # in XLA_FFI_Array, which starts with its type
_LOW_HALF = 2**32 - 1  # an enum fills only this part of its word


class Plan(NamedTuple):
    """The call's one attribute: these words, then each array's step in bytes from one row to the next."""

    inputs: int
    arrays: int  # inputs and outputs
    rows: int
    chunk: int  # rows that a thread takes at a time. The last chunk also takes what is left over
    chunks: int
    kernel: int
    table: int
    row_kernel: int  # to find the rows that are at fault; 0 if the function has no faults
    row_table: int
    helpers: int  # threads besides the caller's
    start_thread: int  # pthread_create
    join_thread: int  # pthread_join


def _fields(plan: Word) -> tuple[dict[str, Word], Word]:
    """By name, and the address of the steps."""
    return {name: plan[i] for i, name in enumerate(Plan._fields)}, plan + 8 * len(Plan._fields)


def _run(f: Procedure, kernel: Word, *arguments: Word) -> Word:
    """The bits of the kernel's fault: 0 if there is none."""
    return f.word(f.value(f"bitcast double {kernel(*arguments, result='double')} to i64")) * 2  # −0.0 is none


def _worker() -> Procedure:
    """Takes chunks until none is left. A job is: the next chunk, the plan, and the address of each array."""
    f = Procedure("worker", "job")
    (job,) = f.parameters
    (plan, steps), pointers = _fields(job[1]), job + 16
    f.label("next")
    taken = f.word(f.value(f"atomicrmw add ptr {job.pointer()}, i64 1 monotonic"))
    f.require(taken < plan["chunks"])
    first = taken * plan["chunk"]
    last = f.choose((taken + 1).equals(plan["chunks"]), plan["rows"], first + plan["chunk"])
    f.require(_run(f, plan["kernel"], pointers, steps, plan["table"], first, last), otherwise="next")
    with f.each(first, last) as row:
        with f.when(plan["row_kernel"]):
            f.require(_run(f, plan["row_kernel"], pointers, steps, plan["row_table"], row, row + 1), "sound")
        with f.each(plan["inputs"], plan["arrays"]) as i:
            # A float of either size is NaN if all its bits are set.
            start = (pointers[i] + row * steps[i]).pointer()
            f.line(f"call void @llvm.memset.p0.i64(ptr {start}, i8 -1, i64 {steps[i]}, i1 false)")
        f.label("sound")
    f.line("br label %next\nrefuse:\nret i64 0")
    return f


def _handler(version: tuple[int, int]) -> Procedure:
    f = Procedure("handler", "frame")
    (frame,) = f.parameters

    def room(words: Word) -> Word:
        return f.word(f.value(f"ptrtoint ptr {f.value(f'alloca i64, i64 {words}')} to i64"))

    def data(buffer: Word) -> Word:
        f.require(buffer[_RANK].equals(2))
        return buffer[_BUFFER_DATA]

    # XLA first asks which version the handler was written for.
    extension = frame[_EXTENSION]
    with f.when(extension), f.when((extension[_TYPE] & _LOW_HALF).equals(1)):
        metadata = extension[_METADATA]
        metadata[_VERSION - 2], metadata[_VERSION - 1] = 24, 0  # the version's own size, and no extension
        metadata[_VERSION] = version[0] | version[1] << 32
        f.give(0)

    # Each list's count is two or three words before it.
    f.require(frame[_ATTRIBUTES - 3].equals(1))
    attribute = frame[_ATTRIBUTES][0]
    f.require((attribute[0] & _LOW_HALF).equals(_INT64))
    words = attribute[_ARRAY_DATA]
    plan, _ = _fields(words)
    f.require(frame[_ARGUMENTS - 2].equals(plan["inputs"]))
    f.require(frame[_RESULTS - 2].equals(plan["arrays"] - plan["inputs"]))
    job, threads = room(plan["arrays"] + 2), room(plan["helpers"] + 1)
    job[0], job[1] = 0, words
    with f.each(0, plan["inputs"]) as i:
        job[i + 2] = data(frame[_ARGUMENTS][i])
    with f.each(plan["inputs"], plan["arrays"]) as i:
        job[i + 2] = data(frame[_RESULTS][i - plan["inputs"]])

    worker = f.word(f.value("ptrtoint ptr @worker to i64"))
    with f.each(0, plan["helpers"]) as i:
        failed = plan["start_thread"](threads + i * 8, 0, worker, job) & _LOW_HALF
        with f.when(failed):  # the others take its share
            threads[i] = 0
    worker(job)
    with f.each(0, plan["helpers"]) as i, f.when(threads[i]):
        plan["join_thread"](threads[i], 0)
    f.label("refuse")
    f.line("ret i64 0")
    return f


def handler_module(version: tuple[int, int]) -> str:
    """IR that defines @handler."""
    return _worker().text() + _handler(version).text() + ATTRIBUTES
