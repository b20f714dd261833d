"""Writes a robot's dynamics or a compiled function as C, from the graph that the compiler uses."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from torqline._backends.c import writer as c
from torqline._backends.c.dialect import Dialect
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.files import PathLike, replacing
from torqline._base.numbers import boolean
from torqline._base.options import option
from torqline._jobs.export import compiled
from torqline._jobs.export import options as _options
from torqline._jobs.export.functions import traced
from torqline._jobs.export.header import MARK, file_text, header, model_hash
from torqline._jobs.export.references import CASES, MEASURED_STATES, Reference, random_arguments, reference
from torqline._jobs.export.results import CExport, ExportedFunction
from torqline._jobs.export.samples import sampled_reference
from torqline._jobs.export.self_test import self_test
from torqline._robot.arguments import checked_robot, jointed
from torqline._robot.function import Function
from torqline._robot.robot import Robot, mechanism_of, model_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def export_c(
    robot: Robot | Function,
    folder: PathLike,
    *,
    name: str | None = None,
    also: Iterable[str] | str = (),
    runtime: Iterable[str] | str = (),
    frame: str | None = None,
    wrench_axes: Literal["world", "local"] = "world",
    friction: bool | None = None,
    float32: bool = False,
    libm: bool = True,
    examples: Mapping[str, ArrayLike] | None = None,
) -> CExport:
    """Writes NAME.h, NAME.c and NAME_self_test.c, with `NAME_inverse_dynamics(q, v, a, tau)`.

    For a `Function`, they hold `NAME_evaluate`, which takes its arguments and then its results.

    Args:
        folder: made if need be. Only files of an earlier export are ever replaced.
        name: begins every file name and identifier. The default comes from the robot's.
        also: more functions: "gravity_torque", "spring_torque", "mass_matrix", "forward_dynamics", "jacobian",
            "computed_torque", "observer_step", "inverse_dynamics_step" (for Dahl's friction), or "all".
        runtime: what to leave as arguments: "payload", "gravity", "wrench", or "all".
        frame: that of the Jacobian, the payload and the wrench. The default is the arm's tip.
        wrench_axes: "world", or "local" for the frame's own.
        friction: add the model's friction to inverse and forward dynamics and to the computed torque. By
            default it is added, unless the robot is a bare URDF or xacro.
        float32: use `float` throughout, and measure the error that this costs.
        libm: if false, the code has its own sine, cosine and exponential, and needs no library.
        examples: for a `Function`, values of its arguments by name, one row or many, for the self-test. Those left
            out are drawn at random.
    """
    float32, libm = boolean("float32", float32), boolean("libm", libm)
    if isinstance(robot, Function):
        if also or runtime or frame is not None or wrench_axes != "world" or friction:
            raise TorqlineError(
                "also, runtime, frame, wrench_axes and friction are for a robot. A Function is exported as it is."
            )
        name = _options.checked_name("function" if name is None else name)
        return _export_function(robot, folder, Dialect(name, float32, libm, own_roots=False), examples)
    if examples is not None:
        raise TorqlineError("examples= is for a Function. A robot is tested in random states.")
    _options.check_size(checked_robot(robot))
    wanted = ("inverse_dynamics", *_options.EXTRA_FUNCTIONS)
    tree = mechanism_of(robot).tree
    needless = ["inverse_dynamics_step"] * (not tree.stateful) + ["spring_torque"] * (not tree.springs)
    names = tuple(dict.fromkeys([wanted[0], *_options.chosen("function", also, wanted, needless)]))
    left_open = _options.chosen("run-time argument", runtime, _options.RUNTIME_ARGUMENTS)
    if "computed_torque" in names:
        jointed(robot)
    if not isinstance(wrench_axes, str) or wrench_axes not in ("world", "local"):
        raise TorqlineError(unknown_name("wrench axes", wrench_axes, ("world", "local")))
    if wrench_axes == "local" and "wrench" not in left_open:
        raise TorqlineError(f"nothing would use the wrench's axes. Add {option('runtime', 'wrench')}.")
    frame = _options.tool_frame(frame, robot, bool({"jacobian", "payload", "wrench"} & {*names, *left_open}))
    name = _options.c_name(name, robot)
    friction = mechanism_of(robot).counts_friction(friction)
    options = _options.Options(name, names, left_open, frame, wrench_axes, friction, float32)
    paths = _paths(folder, name)

    dialect = Dialect(name, options.float32, libm)
    functions = [traced(robot, function, options) for function in names]
    given = random_arguments(robot, functions[0], MEASURED_STATES if float32 else 4 * CASES)
    references = [reference(robot, function, given, dialect) for function in functions]
    facts = {f.name: _facts(f, found) for f, found in zip(functions, references, strict=True)}
    digest = model_hash(model_of(robot))
    texts = (
        header(robot, options, dialect, functions, facts, digest),
        file_text(f'#include "{name}.h"', c.source(functions, dialect)),
        self_test(dialect, functions, references),
    )
    _write(dict(zip(paths, texts, strict=True)))
    return CExport(name, *paths, digest, frame or None, facts, friction, model_of(robot).left_out)


def _export_function(function: Function, folder: PathLike, dialect: Dialect, examples: object) -> CExport:
    paths = _paths(folder, dialect.prefix)
    routine, faults = compiled.routine_of(function)
    source = c.source([routine], dialect)
    found = sampled_reference(function, routine, faults, dialect, examples)
    facts, digest = _facts(routine, found), hashlib.sha256(source.encode()).hexdigest()
    texts = (
        compiled.header(function, routine, dialect, facts, digest),
        file_text(f'#include "{dialect.prefix}.h"', source),
        self_test(dialect, [routine], [found]),
    )
    _write(dict(zip(paths, texts, strict=True)))
    return CExport(dialect.prefix, *paths, digest, None, {routine.name: facts})


def _facts(function: c.Routine, found: Reference) -> ExportedFunction:
    counts = function.trace.operation_counts()
    usual = counts["mul"], counts["add"], counts["div"], counts["sin"] + counts["cos"]
    relative = found.error and found.error / found.largest
    return ExportedFunction(*usual, counts.total() - sum(usual), found.error, relative)


def _paths(folder: PathLike, name: str) -> tuple[Path, Path, Path]:
    """The header, the source and the self-test, if writing them would lose nothing."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fspath(folder):
        raise TorqlineError(f"the folder is {folder!r}. Give a path, such as 'generated'.")
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise TorqlineError(f"{folder}: this is a file. The export writes three, so give a folder.")
    paths = Path(folder, f"{name}.h"), Path(folder, f"{name}.c"), Path(folder, f"{name}_self_test.c")
    for path in paths:
        if os.path.exists(path) and not _is_generated(path):
            raise TorqlineError(
                f"{path}: this is not from an earlier export, and would be lost. Move it, or choose another "
                "name or folder."
            )
    return paths


def _is_generated(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(MARK)) in (MARK.encode(), b"")
    except OSError:
        return False


def _write(texts: Mapping[Path, str]) -> None:
    """No file is replaced until all are whole."""
    folder = next(iter(texts)).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TorqlineError(f"{folder}: cannot be made ({error.strerror}). Choose another place.") from error
    with ExitStack() as stack:
        for path, text in texts.items():
            stack.enter_context(replacing(path)).write_bytes(text.encode("ascii"))
