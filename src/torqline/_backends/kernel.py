"""A definition as code that runs over rows. Each form of it is compiled when first needed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.fingerprint import fingerprint
from torqline._backends.llvm import jit
from torqline._backends.llvm.ir import Lanes
from torqline._backends.llvm.rows import Layout
from torqline._backends.llvm.target import Module, Target
from torqline._backends.waiting import compiling, without_collector
from torqline._base.arrays import Floats
from torqline._trace.definition import Definition
from torqline._trace.faults import Causes, with_fault
from torqline._trace.graph import flattened
from torqline._trace.scalar import INLINE, recording_by
from torqline._trace.tape import Tape

_SECONDS_PER_INSTRUCTION = 0.25e-9  # only to choose how to split a batch
_WORTH_FOLDING = 0.02  # zeros in the table, over instructions
_PLAIN_ROWS = 2048


class Code(NamedTuple):
    """Machine code for blocks of `module.lanes.width` rows. `rows.kernel_function` says how `run` is called."""

    module: Module
    native: jit.NativeFunction
    run: Callable[..., float]

    @property
    def seconds_per_row(self) -> float:
        return (self.module.instructions + 20) * _SECONDS_PER_INSTRUCTION / self.module.lanes.width


def _module(
    definition: Definition, target: Target, lanes: Lanes, layouts: Sequence[Layout], parameters: Any
) -> tuple[Module, Causes]:
    from torqline._backends.llvm.looped import looped_module  # a warm start needs neither
    from torqline._backends.llvm.unrolled import unrolled_module

    # Recorded anew for each form: a kept graph would take many times the memory of its code.
    with np.errstate(all="ignore"):
        recorded, causes = definition.record(lanes.size)
        if isinstance(recorded, Tape):
            return looped_module(recorded, target, lanes, layouts), causes
        return unrolled_module(recorded, target, lanes, layouts, parameters), causes


class _Messages(NamedTuple):
    """Those of a kernel's faults. They name the user's lines, which may have moved while the code stayed the same."""

    texts: list[str]
    wording: bytes | None  # the fingerprint of the definition that they came from

    def causes(self, definition: Definition) -> Causes:
        @cache
        def explainer() -> Callable[[int], str]:
            if fingerprint(definition, wording=True) == self.wording is not None:
                return lambda code: self.texts[code - 1]
            with jit.LOCK, np.errstate(all="ignore"):
                return definition.record()[1].explain

        return Causes(len(self.texts), lambda code: explainer()(code))


def _compiled(definition: Definition, target: Target, *form: Any) -> tuple[Module, list[bytes], _Messages]:
    """All that the cache keeps of a kernel."""
    with compiling(), without_collector():
        module, causes = _module(definition, target, *form)
        texts = [causes.explain(code + 1) for code in range(causes.count)]
        messages = _Messages(texts, fingerprint(definition, wording=True) if texts else None)
        return module._replace(text=""), jit.machine_code(module.text, target), messages


class Kernel:
    """All the code of one definition, whatever the values of its parameters."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.causes = Causes(0, str)  # of its faults; known once it has run
        self._codes: dict[Hashable, Code] = {}

    def module(
        self,
        target: Target,
        lanes: Lanes,
        layouts: Sequence[Layout],
        parameters: Sequence[float] | None = None,
    ) -> Module:
        return _module(self.definition, target, lanes, layouts, parameters)[0]

    def _loaded(
        self, target: Target, lanes: Lanes, layouts: Sequence[Layout], parameters: Sequence[float] | None
    ) -> Code:
        module, objects, messages = jit.kept(_compiled, self.definition, target, lanes, layouts, parameters)
        self.causes = messages.causes(self.definition)
        native = jit.NativeFunction(objects, "kernel", target)
        return Code(module, native, native.as_kernel())

    def code(self, target: Target, lanes: Lanes, layouts: tuple[Layout, ...]) -> Code:
        with jit.LOCK:
            if (target, lanes, layouts) not in self._codes:
                code = self._codes.get((target, lanes._replace(width=1), layouts))
                if not (code and code.module.one_row):
                    code = self._loaded(target, lanes, layouts, None)
                self._codes[target, lanes, layouts] = self._codes[target, code.module.lanes, layouts] = code
            return self._codes[target, lanes, layouts]

    def lean_code(
        self, target: Target, lanes: Lanes, layouts: tuple[Layout, ...], parameters: Sequence[float]
    ) -> Code:
        """`code` less the work on the zeros that these parameters give, if there are enough to matter."""
        with jit.LOCK:
            code = self.code(target, lanes, layouts)
            zeros = code.module.filled_table(parameters, float)[:: code.module.repeats] == 0
            if code.module.looped or zeros.sum() < _WORTH_FOLDING * code.module.instructions:
                return code
            if (key := (target, lanes, layouts, zeros.tobytes())) not in self._codes:
                self._codes[key] = self._loaded(target, lanes, layouts, parameters)
            return self._codes[key]

    def run_plain(
        self, parameters: Sequence[float], inputs: Sequence[Floats], outputs: Sequence[Floats]
    ) -> float:
        """The function itself, on NumPy's columns. Arrays are (rows, entries); an input may have one row."""
        worst = 0.0
        for first in range(0, len(outputs[0]), _PLAIN_ROWS):
            rows = slice(first, first + _PLAIN_ROWS)
            columns = [
                x[0].tolist() if len(x) == 1 else list(x[rows].T.astype(float, order="C")) for x in inputs
            ]
            with np.errstate(all="ignore"), recording_by(INLINE):
                (*results, fault), self.causes = with_fault(
                    self.definition.function, list(parameters), *columns
                )
                for output, result in zip(outputs, results, strict=True):
                    for column, value in enumerate(flattened(result)):
                        output[rows, column] = value
            worst = max(worst, float(np.max(fault)))
        return worst
