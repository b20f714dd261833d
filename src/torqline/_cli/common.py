"""What the commands share: option groups, checks on their outputs, and printing.

An option group is a dataclass whose fields are annotated for Typer, and whose docstring heads them in the help.
A command takes it as one parameter:

    def command(robot: RobotOptions, log: str, *, json: Json = False, reading: LogFlags) -> None:
        check_outputs([robot.source, log], json=json)
        emit(job(robot.load(), log, **reading.keywords()), json=json)
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from torqline._base.errors import Diagnostic, TorqlineError, unknown_name
from torqline._base.files import PathLike, check_output, is_input, note_read, same_file
from torqline._base.options import numbers
from torqline._cli.terminal import note, progress, reserve_standard_output, warn, warnings_given
from torqline._formats.logs.members import members
from torqline._report.tables import check_plot_name, check_report_name

if TYPE_CHECKING:
    from torqline._robot.robot import Robot
    from torqline._robot.surroundings import Wrench

__all__ = ["note", "numbers", "progress", "warn", "warnings_given"]

STANDARD_OUTPUT = "-"
_GRAVITIES = {"earth": 9.81, "moon": 1.62, "mars": 3.71, "none": 0.0}

Output = Annotated[
    str | None, typer.Option("-o", "--output", metavar="FILE", help="Where to write; - is standard output.")
]
Plot = Annotated[str | None, typer.Option("--plot", metavar="FILE", help="Write a plot: PNG, SVG or PDF.")]
Report = Annotated[
    str | None,
    typer.Option("--report", metavar="FILE.html", help="Write a self-contained, printable report."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
Friction = Annotated[bool, typer.Option("--friction/--no-friction", help="Leave out the model's friction.")]
SafetyFactor = Annotated[
    float,
    typer.Option("--safety-factor", metavar="FACTOR", help="Multiplies every torque before it is checked."),
]
Ambient = Annotated[float, typer.Option("--ambient", metavar="CELSIUS", help="The air around the motors.")]
Seed = Annotated[int, typer.Option("--seed", metavar="N", min=0, help="Of the random numbers.")]
Frame = Annotated[
    str | None,
    typer.Option("--frame", metavar="NAME", help="The tool's frame. Default: a motion file's, or the tip."),
]
Wrenches = Annotated[
    list[str] | None,
    typer.Option(
        "--wrench",
        metavar="FRAME:FX,FY,FZ[,MX,MY,MZ]",
        help="A steady load on the robot (N, N·m), in world axes; add :local for the frame's. Repeatable.",
    ),
]
FreeFloating = Annotated[
    bool,
    typer.Option(
        "--free-floating",
        help="The base floats without gravity or thrusters; the log holds the joints alone.",
    ),
]


@dataclass(frozen=True)
class RobotOptions:
    """The robot."""

    source: Annotated[str, typer.Argument(metavar="ROBOT", help="A robot file, or a built-in robot's name.")]
    gravity: Annotated[
        str | None,
        typer.Option(metavar="G", help="X,Y,Z in m/s²; a magnitude; or earth, moon, mars or none."),
    ] = None
    payload: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KG[@FRAME][:X,Y,Z]",
            help="Add a mass at a frame (default: the tip), centred at X,Y,Z m in that frame. "
            "Append :IXX,IYY,IZZ for its inertia about that centre, in kg·m². Repeatable.",
        ),
    ] = None
    floating: Annotated[bool, typer.Option(help="Give the robot a floating base.")] = False
    joints: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...",
            help="Move only these joints; lock the rest at zero. NAME=POSITION locks one there.",
        ),
    ] = None
    no_mimic: Annotated[bool, typer.Option(help="Let mimic joints move on their own.")] = False
    package: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="Where a package or SDF model is. Repeatable."),
    ] = None
    arg: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a xacro argument. Repeatable.")
    ] = None
    loops: Annotated[
        bool, typer.Option("--loops/--no-loops", help="Leave out the file's loops and couplings.")
    ] = True
    springs: Annotated[bool, typer.Option("--springs/--no-springs", help="Leave out the file's springs.")] = (
        True
    )
    strict: Annotated[
        bool,
        typer.Option(
            "--strict/--no-strict",
            help="Load without a force or limit that cannot be applied. Then nothing passes.",
        ),
    ] = True

    def load(self, *, floating: bool = False) -> Robot:
        """The robot with its gravity and payloads. `floating` frees the base even without --floating."""
        from torqline._formats.robots.loading import joints_from_text, load
        from torqline._robot.robot import model_of

        robot = load(
            self.source,
            floating=floating or self.floating,
            joints=None if self.joints is None else joints_from_text(self.joints),
            mimic=not self.no_mimic,
            packages=assignments(self.package, "--package", "NAME=DIR") or None,
            arguments=assignments(self.arg, "--arg", "NAME=VALUE") or None,
            loops=self.loops,
            springs=self.springs,
            strict=self.strict,
        )
        if self.gravity is not None:
            robot = robot.with_gravity(_gravity(self.gravity, model_of(robot).gravity))
        for text in self.payload or ():
            robot = with_payload(robot, text)
        return robot

    def load_with_wrenches(
        self, texts: Iterable[str] | None, free_floating: bool
    ) -> tuple[Robot, list[Wrench] | None]:
        """The robot, set free if asked, and the loads of --wrench."""
        robot = self.load(floating=free_floating)
        wrenches = read_wrenches(texts, robot)
        if free_floating:
            from torqline._jobs.space.drift import set_free

            if self.gravity is not None and robot.gravity.any():
                raise TorqlineError("a free-floating robot is weightless. Leave out --gravity.")
            robot = set_free(robot, wrenches)
        elif robot.floating:
            note("The base is made to move as the log says. To let it recoil instead, add --free-floating.")
        return robot, wrenches

    def write(self, robot: Robot, path: str, inputs: Iterable[PathLike]) -> None:
        """Writes a robot that came from these options as a robot file."""
        from torqline._formats.robots.toml_writer import write_model
        from torqline._robot.robot import model_of

        write_model(model_of(robot), path, inputs)
        wrote(path)
        if self.payload:
            note("The payload is part of that robot file. Leave out --payload with it, or it counts twice.")

    def describe(self, robot: Robot) -> dict[str, str]:
        """Rows for the inputs of a report."""
        from torqline._robot.robot import model_of

        closure = model_of(robot).closure
        origin = "" if self.source == robot.name else f", from {self.source}"
        rows = {
            "Robot": f"{robot.name}{origin}: {len(robot.joint_names)} joints, {robot.mass:.4g} kg moving",
            "Gravity": "({:g}, {:g}, {:g}) m/s²".format(*(x + 0.0 for x in model_of(robot).gravity)),
            "Payloads (kg)": "; ".join(self.payload or ()),
            "Joints": self.joints or "",
            "Mimic joints": "freed" if self.no_mimic else "",
            "Loops": ", ".join(
                [*robot.loop_names, *(x.name for x in (closure.couplings if closure else ()))]
            ),
            "Springs": ", ".join(spring.name for spring in model_of(robot).springs),
            "Left out": " ".join(model_of(robot).left_out),
            "xacro arguments": "; ".join(self.arg or ()),
        }
        return {label: text for label, text in rows.items() if text}


def _gravity(text: str, present: Sequence[float]) -> list[float]:
    form = "X,Y,Z in m/s², a magnitude such as 1.62, or one of " + ", ".join(_GRAVITIES)
    named = _GRAVITIES.get(text.lower())
    values = numbers(text, "--gravity", form, counts=(1, 3)) if named is None else [named]
    if len(values) == 3:
        return values
    if values[0] < 0:
        raise TorqlineError(f"--gravity {text}: a magnitude has no sign. For a direction, give 0,0,{text}.")
    strength = math.hypot(*present)
    return [values[0] * (x / strength) for x in present] if strength else [0.0, 0.0, -values[0]]


def with_payload(robot: Robot, text: str, flag: str = "--payload") -> Robot:
    from torqline._model.model import tip_frame
    from torqline._robot.robot import model_of

    form = "KG[@FRAME][:X,Y,Z[:IXX,IYY,IZZ]], such as 2.5@tool:0,0,0.1 or 80:0,0,0.3:4,4,2"
    head, vectors = text, list[list[float]]()
    while ":" in head and len(vectors) < 2 and head.partition("@")[2] not in robot.frame_names:
        head, _, tail = head.rpartition(":")
        vectors.insert(0, numbers(tail, flag, form, counts=(3,)))
    amount, _, frame = head.partition("@")
    (mass,) = numbers(re.sub(r"(?i)\s*kg$", "", amount), flag, form, counts=(1,))
    if not frame:
        frame = tip_frame(model_of(robot), fix=f"Name one, as in {flag} {mass:g}@FRAME.")
        note(f"The payload of {mass:g} kg is at frame {frame!r}.")
    _check_frame(robot, frame, flag)
    return robot.with_payload(frame, mass, *vectors)


def _check_frame(robot: Robot, frame: str, flag: str) -> None:
    from torqline._robot.robot import model_of

    if frame not in robot.frame_names:
        raise TorqlineError(unknown_name("frame", frame, robot.frame_names), place=flag)
    if frame not in model_of(robot).body_of:
        cause = f"frame {frame!r} does not move, so this loads the mount and no joint."
        Diagnostic("load-on-ground", cause, place=flag).warn()


def read_wrenches(texts: Iterable[str] | None, robot: Robot) -> list[Wrench] | None:
    from torqline._robot.surroundings import Wrench

    form = "FRAME:FX,FY,FZ or FRAME:FX,FY,FZ,MX,MY,MZ, such as tool:0,0,-20"
    wrenches = []
    for text in texts or ():
        frame, _, values = re.sub(r":(local|world)$", "", text).rpartition(":")
        if not frame:
            raise TorqlineError(f"--wrench: cannot read {text!r}. Give {form}.")
        _check_frame(robot, frame, "--wrench")
        load, is_local = numbers(values, "--wrench", form, counts=(3, 6)), text.endswith(":local")
        wrenches.append(Wrench(frame, load[:3], load[3:] or None, "local" if is_local else "world"))
    return wrenches or None


def time_span(text: str, flag: str) -> tuple[float, float]:
    """START:END in seconds. Either may be left out, and is then infinite."""
    form = "START:END in seconds, such as 5:7.4, 5: or :7.4"
    match = re.fullmatch(r"([^:]*):([^:]*)", text) or re.fullmatch(r"([\d.]+)[-–]([\d.]+)", text)
    if not match:
        raise TorqlineError(f"{flag}: cannot read {text!r}. Give {form}.")
    start, end = (
        numbers(word, flag, form, counts=(1,))[0] if word.strip() else unbounded
        for word, unbounded in zip(match.groups(), (-math.inf, math.inf), strict=True)
    )
    if start >= end:
        raise TorqlineError(f"{flag} {text}: the span must end after it starts.")
    return start, end


def assignments(texts: Iterable[str] | None, flag: str, form: str) -> dict[str, str]:
    """The values of a repeatable NAME=VALUE option."""
    values: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        name = name.removesuffix(":").strip()  # ROS writes NAME:=VALUE
        if not name or not equals:
            raise TorqlineError(f"{flag}: cannot read {text!r}. Give {form}.")
        if values.setdefault(name, value) != value:
            raise TorqlineError(f"{flag}: {name!r} is given twice. Keep one.")
    return values


def check_outputs(
    inputs: Iterable[PathLike | None],
    *,
    output: PathLike | None = None,
    plot: PathLike | None = None,
    report: PathLike | None = None,
    json: bool = False,
    others: Iterable[PathLike | None] = (),
) -> None:
    """Refuses outputs that would overwrite an input or one another, or cannot be written. Call it first.

    After `-o -` or `-o /dev/stdout`, `show` prints to standard error.
    """
    if output == STANDARD_OUTPUT:
        if json:
            raise TorqlineError("-o - and --json would both write to standard output. Give -o a file name.")
        reserve_standard_output()
        output = None
    elif output is not None and same_file(output, 1) and not (json or same_file(output, os.devnull)):
        reserve_standard_output()
    if plot is not None:
        check_plot_name(plot)
    if report is not None:
        check_report_name(report)
    sources = [path for path in inputs if path is not None]
    for member in (x for path in sources for x in members(path)):
        note_read(member)
    if is_input(1, sources):
        cause, fix = "standard output goes to a file that is also an input.", "Send it to another file."
        raise TorqlineError(cause, code="output-is-input", fix=fix)
    taken: set[str] = set()
    for path in (x for x in (output, plot, report, *others) if x is not None):
        if not os.fspath(path):
            raise TorqlineError("the name of an output file is empty. Give a name.")
        check_output(path, sources)
        target = os.path.realpath(path)
        if target in taken:
            raise TorqlineError("two outputs have this name.", fix="Give each its own.", place=path)
        taken.add(target)
        if not os.access(path if os.path.exists(path) else os.path.dirname(target), os.W_OK):
            fix = "Choose another place."
            raise TorqlineError("no permission to write here.", code="unwritable-file", fix=fix, place=path)


def wrote(path: PathLike | None) -> None:
    """Tells of a file that is now whole."""
    if path not in (None, STANDARD_OUTPUT):
        note(f"Wrote {path}")
