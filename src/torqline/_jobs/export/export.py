"""Writes a robot's dynamics, a compiled function or a predictive controller as C, from the compiler's graph."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from torqline._backends.c import writer as c
from torqline._backends.c.dialect import Dialect
from torqline._backends.c.looped import operation_counts
from torqline._base.console import note
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.files import PathLike, replacing
from torqline._base.numbers import boolean
from torqline._base.options import option
from torqline._jobs.export import functions
from torqline._jobs.export.header import (
    MARK,
    file_text,
    header,
    header_of,
    model_hash,
    robot_notes,
    self_test,
    self_test_of,
)
from torqline._jobs.export.predictive import ControllerCode
from torqline._jobs.export.references import Reference, function_reference, robot_references
from torqline._jobs.export.results import CExport, ExportedFunction
from torqline._jobs.optimal.controller import PredictiveController, tick_of
from torqline._jobs.sensing.stored import unlisted
from torqline._model.model import tip_frame
from torqline._robot.arguments import checked_robot, jointed
from torqline._robot.function import Function
from torqline._robot.overrides import overrides_of
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import check_axes, check_frame

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MOST_AXES = 128  # the code has no loops, so it grows with the robot
_LONGEST_NAME = 32  # C99 promises to tell macros apart by their first 63 characters
_IDENTIFIER = re.compile("[A-Za-z](_?[A-Za-z0-9])*")
# NAME.h would hide the system's own on the include path.
_SYSTEM_HEADERS = (
    "alloca assert complex ctype endian errno features fenv float inttypes iso646 limits locale math memory "
    "newlib setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings tgmath time unistd wchar "
    "wctype"
)


def export_c(
    robot: Robot | Function | PredictiveController,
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
    results: Sequence[str] | str | None = None,
) -> CExport:
    """Writes NAME.h, NAME.c and NAME_self_test.c, with `NAME_inverse_dynamics(q, v, a, tau)`.

    For a `Function`, they hold `NAME_evaluate`, which takes its arguments and then its results. For a controller
    from `OptimalControl.controller`, they hold `NAME_reset`, `NAME_start` and `NAME_tick`.

    Args:
        folder: made if need be. Only files of an earlier export are ever replaced.
        name: begins every file name and identifier. The default comes from the robot's.
        also: more functions: "gravity_torque", "spring_torque", "mass_matrix", "forward_dynamics", "jacobian",
            "computed_torque", "observer_step", "contact_step" (for a robot with an error model),
            "inverse_dynamics_step" (for Dahl's friction), or "all".
        runtime: what to leave as arguments: "payload", "gravity", "wrench", or "all" for those three; and any
            keys of `overrides=`, such as "joints.elbow.viscous".
        frame: that of the Jacobian, the payload and the wrench. The default is the arm's tip.
        wrench_axes: "world", or "local" for the frame's own.
        friction: add the model's friction to inverse and forward dynamics and to the computed torque. By
            default it is added, unless the robot is a bare URDF or xacro.
        float32: use `float` throughout, and measure the error that this costs.
        libm: if false, the code has its own sine, cosine and exponential, and needs no library.
        examples: for a `Function`, values of its arguments by name, one row or many, for the self-test. Those left
            out are drawn at random. For a controller, one value of each parameter, and optionally of q and v.
        results: for a `Function`, the names of its results in C. The default is a named tuple's fields, or "result".
    """
    float32, libm = boolean("float32", float32), boolean("libm", libm)
    if isinstance(robot, Function | PredictiveController):
        if also or runtime or frame is not None or wrench_axes != "world" or friction:
            raise TorqlineError(
                "also, runtime, frame, wrench_axes and friction are for a robot. A Function or a controller is "
                "exported as it is."
            )
        usual = "function" if isinstance(robot, Function) else "mpc"
        dialect = Dialect(_checked_name(usual if name is None else name), float32, libm, own_roots=False)
        if isinstance(robot, PredictiveController):
            return _export_controller(robot, folder, dialect, examples, results)
        return _export_function(robot, folder, dialect, examples, results)
    if examples is not None or results is not None:
        raise TorqlineError("examples= and results= are for a Function. A robot is tested in random states.")
    mechanism = mechanism_of(checked_robot(robot))
    if (axes := sum(len(joint.velocity_names) for joint in mechanism.model.moving_joints)) > _MOST_AXES:
        cause = f"{robot.name}: the export takes up to {_MOST_AXES} joint axes, and this robot has {axes:,}."
        raise TorqlineError(cause, code="too-large", fix=f"Lock some joints, with {option('joints')}.")
    listed = _listed(runtime)
    named = overrides_of(mechanism, dict.fromkeys(x for x in listed if "." in x))
    detector = None if named else functions.detector_of(robot)
    useful: dict[str, object] = {
        "contact_step": detector,
        "inverse_dynamics_step": mechanism.tree.stateful,
        "spring_torque": mechanism.tree.springs,
    }
    asked = _chosen("function", also, list(functions.EXPORTED), [x for x in useful if not useful[x]])
    names = list(dict.fromkeys(["inverse_dynamics", *asked]))
    runtime = _chosen("run-time argument", [x for x in listed if "." not in x], functions.RUNTIME_ARGUMENTS)
    if "contact_step" in names and not detector:
        cause = "contact_step needs an error model that fits the robot as it stands, with no overrides."
        raise TorqlineError(cause, code="no-thresholds", fix="Export the robot that identify fitted.")
    if "contact_step" in names and detector and (lacking := unlisted(robot, detector.errors)):
        lacking.warn()
    if "computed_torque" in names:
        jointed(robot)
    if check_axes(wrench_axes, "wrench_axes") == "local" and "wrench" not in runtime:
        fix = f"Add {option('runtime', 'wrench')}."
        raise TorqlineError("nothing would use the wrench's axes.", code="unused-option", fix=fix)
    frame = _tool_frame(robot, frame, bool({"jacobian", "payload", "wrench"} & {*names, *runtime}))
    options = functions.Options(
        runtime, frame, wrench_axes, mechanism.counts_friction(friction, named.has_friction)
    )
    if detector:
        options = options._replace(settings=tuple(detector.settings.tolist()))
    dialect = Dialect(_default_name(robot) if name is None else _checked_name(name), float32, libm)
    options = functions.with_overrides(robot, options, named, dialect.prefix) if named else options
    return _export_robot(robot, folder, dialect, names, options)


def _export_robot(
    robot: Robot, folder: PathLike, dialect: Dialect, names: Sequence[str], options: functions.Options
) -> CExport:
    paths, model, digest = _paths(folder, dialect.prefix), model_of(robot), model_hash(model_of(robot))
    routines = [functions.robot_routine(robot, name, options) for name in names]
    references = robot_references(robot, routines, dialect, options)
    costs = {x.name: _cost(x, found) for x, found in zip(routines, references, strict=True)}
    arguments = functions.robot_arguments(robot, options)
    constants = {"NQ": robot.nq, "NV": robot.nv, "MODEL_HASH": f'"{digest}"'}
    if "observer_step" in names:
        constants["OBSERVER_STATE_SIZE"] = arguments["state"].size
    if "contact_step" in names:
        constants["DETECTOR_SIZE"] = arguments["detector"].size
    if "inverse_dynamics_step" in names:
        constants["MEMORY_SIZE"] = arguments["memory"].size
    notes = robot_notes(model, options, names, dialect.single)
    text = header(dialect, notes, constants, list(zip(routines, costs.values(), strict=True)), arguments)
    _write(paths, text, c.source(routines, dialect), self_test(dialect, routines, references))
    return CExport(
        dialect.prefix, *paths, digest, options.frame or None, costs, options.friction, model.left_out
    )


def _export_function(
    function: Function, folder: PathLike, dialect: Dialect, examples: object, results: object
) -> CExport:
    paths = _paths(folder, dialect.prefix)
    routine, arguments = functions.function_routine(function, dialect, results)
    source = c.source([routine], dialect)
    reference = function_reference(function, routine, dialect, examples)
    cost, digest = _cost(routine, reference), hashlib.sha256(source.encode()).hexdigest()
    sizes = {f"{name.upper()}_SIZE": x.size for name, x in arguments.items() if name not in routine.by_value}
    notes, constants = ["A compiled function."], {**sizes, "MODEL_HASH": f'"{digest}"'}
    text = header(dialect, notes, constants, [(routine, cost)], arguments)
    _write(paths, text, source, self_test(dialect, [routine], [reference]))
    return CExport(dialect.prefix, *paths, digest, None, {routine.name: cost})


def _export_controller(
    controller: PredictiveController, folder: PathLike, dialect: Dialect, examples: object, results: object
) -> CExport:
    if dialect.single:
        cause = "the solver's barrier and tolerances need more digits than float32 has."
        raise TorqlineError(cause, code="unsupported", fix="Export the controller in double.")
    if results is not None:
        raise TorqlineError("results= is for a Function. A controller's result is tau.")
    paths, code = _paths(folder, dialect.prefix), ControllerCode(controller, dialect)
    recorded = code.recorded({} if examples is None else examples)
    source = "\n\n".join([c.source([code.solver], dialect), *code.definitions()])
    digest = hashlib.sha256(source.encode()).hexdigest()
    constants = code.constants() | {"MODEL_HASH": f'"{digest}"'}
    text = header_of(dialect, code.notes(), constants, code.declarations(), code.solver.is_static)
    test = self_test_of(dialect, {"tick": (code.error_function(recorded), recorded.tolerance)})
    _write(paths, text, source, test)
    cost = _cost(code.solver, Reference(recorded.cases, recorded.tolerance, 0.0, None))
    friction, left_out = bool(tick_of(controller)[3].smoothing), model_of(controller.robot).left_out
    return CExport(dialect.prefix, *paths, digest, None, {"tick": cost}, friction, left_out)


def _listed(given: object) -> list[str]:
    listed = given if isinstance(given, Iterable | None) and not isinstance(given, str) else [given]
    return [] if listed is None else list(map(str, listed))


def _chosen(kind: str, given: object, valid: Sequence[str], needless: Sequence[str] = ()) -> tuple[str, ...]:
    """The names in the order of `valid`. "all" skips the `needless`."""
    names = [name.replace("-", "_") for name in _listed(given)]
    for name in names:
        if name not in (*valid, "all"):
            raise TorqlineError(unknown_name(kind, name, (*valid, "all")))
    return tuple(name for name in valid if name in names or ("all" in names and name not in needless))


def _default_name(robot: Robot) -> str:
    name = "_".join(re.findall("[a-z0-9]+", robot.name.lower()))
    is_allowed = name[:1].isalpha() and name not in _SYSTEM_HEADERS.split()
    return (name if is_allowed else f"robot_{name}")[:_LONGEST_NAME].rstrip("_")


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or len(name) > _LONGEST_NAME or not _IDENTIFIER.fullmatch(name):
        fix = f"Use a letter, then letters, digits and single underscores between them: {_LONGEST_NAME} at most."
        raise TorqlineError(f"the name {name!r} cannot begin C identifiers.", code="bad-name", fix=fix)
    if name.lower() in _SYSTEM_HEADERS.split():
        cause = f"{name}.h would hide the C library's header."
        raise TorqlineError(cause, code="bad-name", fix="Choose another name.")
    return name


def _tool_frame(robot: Robot, frame: str | None, needed: bool) -> str:
    if frame is not None:
        frame = check_frame(mechanism_of(robot).tree, frame)
        if not needed:
            users = f"{option('also', 'jacobian')} and {option('runtime', ['payload', 'wrench'])}"
            cause = f"nothing would use the frame {frame!r}."
            raise TorqlineError(cause, code="unused-option", fix=f"It is for {users}.")
    elif needed:
        frame = tip_frame(model_of(robot), f"Name a frame, with {option('frame')}.")
        note(f"The tool frame is {frame!r}. Choose another with {option('frame')}.")
    return frame or ""


def _cost(function: c.Routine, found: Reference) -> ExportedFunction:
    counts = operation_counts(function.tape) if function.tape else function.trace.operation_counts()
    usual = counts["mul"], counts["add"], counts["div"], counts["sin"] + counts["cos"]
    relative = found.error and found.error / found.largest
    return ExportedFunction(*usual, counts.total() - sum(usual), found.error, relative)


def _paths(folder: PathLike, name: str) -> tuple[Path, Path, Path]:
    """The header, the source and the self-test, if writing them would lose nothing."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fspath(folder):
        raise TorqlineError(f"the folder is {folder!r}. Give a path, such as 'generated'.")
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise TorqlineError(f"{folder}: this is a file.", code="unwritable-file", fix="Give a folder.")
    paths = Path(folder, f"{name}.h"), Path(folder, f"{name}.c"), Path(folder, f"{name}_self_test.c")
    for path in paths:
        if os.path.exists(path) and not (path.is_file() and _is_generated(path)):
            cause = f"{path}: this is not from an earlier export, and would be lost."
            raise TorqlineError(cause, code="not-an-export", fix="Move it, or choose another name or folder.")
    return paths


def _is_generated(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(MARK)) in (MARK.encode(), b"")
    return False


def _write(paths: Sequence[Path], header_text: str, source: str, test: str) -> None:
    """No file is replaced until all are whole."""
    folder, texts = paths[0].parent, (header_text, file_text(f'#include "{paths[0].name}"', source), test)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"{folder}: cannot be made ({error.strerror})."
        raise TorqlineError(cause, code="unwritable-file", fix="Choose another place.") from error
    with ExitStack() as stack:
        for path, text in zip(paths, texts, strict=True):
            stack.enter_context(replacing(path)).write_bytes(text.encode("ascii"))
