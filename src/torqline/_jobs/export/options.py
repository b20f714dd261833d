"""What the user asked to export, checked."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.options import option
from torqline._model.tip import tip_frame
from torqline._robot.robot import Robot, model_of

EXTRA_FUNCTIONS = (
    "gravity_torque",
    "spring_torque",
    "mass_matrix",
    "forward_dynamics",
    "jacobian",
    "computed_torque",
    "observer_step",
    "inverse_dynamics_step",
)
RUNTIME_ARGUMENTS = ("payload", "gravity", "wrench")
MAX_AXES = 128  # the code is straight-line, so it grows with the robot

_LONGEST_NAME = 32  # C99 promises to tell macros apart by their first 63 characters
# NAME.h would hide the system's own on the include path.
_SYSTEM_HEADERS = (
    "alloca assert complex ctype endian errno features fenv float inttypes iso646 limits locale math memory "
    "newlib setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings tgmath time unistd wchar "
    "wctype"
)


@dataclass(frozen=True)
class Options:
    name: str
    functions: tuple[str, ...]
    runtime: tuple[str, ...]
    frame: str  # empty if nothing needs one
    wrench_axes: str
    friction: bool
    float32: bool


def chosen(kind: str, given: object, valid: Sequence[str], needless: Sequence[str] = ()) -> tuple[str, ...]:
    """The names in a fixed order, whatever the order of asking. "all" skips the `needless`."""
    if not isinstance(given, Iterable | None):
        raise TorqlineError(unknown_name(kind, given, valid))
    listed = [given] if isinstance(given, str) else [] if given is None else list(given)
    names = [name.replace("-", "_") if isinstance(name, str) else repr(name) for name in listed]
    for name in names:
        if name not in (*valid, "all"):
            raise TorqlineError(unknown_name(kind, name, (*valid, "all")))
    return tuple(name for name in valid if name in names or ("all" in names and name not in needless))


def c_name(name: object, robot: Robot) -> str:
    """The name as given if C allows it; by default, one made from the robot's."""
    if name is None:
        made = "_".join(re.findall("[a-z0-9]+", robot.name.lower()))
        if not made[:1].isalpha() or made in _SYSTEM_HEADERS.split():
            made = f"robot_{made}"
        return made[:_LONGEST_NAME].rstrip("_")
    return checked_name(name)


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z](_?[A-Za-z0-9])*", name):
        raise TorqlineError(
            f"the name {name!r} cannot begin C identifiers. Use letters, digits and single underscores between "
            "them, starting with a letter, such as 'arm'."
        )
    if len(name) > _LONGEST_NAME:
        raise TorqlineError(f"the name {name!r} is too long. Use at most {_LONGEST_NAME} characters.")
    if name.lower() in _SYSTEM_HEADERS.split():
        raise TorqlineError(f"{name}.h would hide the C library's header of that name. Choose another name.")
    return name


def tool_frame(frame: object, robot: Robot, needed: bool) -> str:
    if frame is None:
        return tip_frame(model_of(robot), f"Name a frame, with {option('frame')}.") if needed else ""
    if not isinstance(frame, str) or frame not in robot.frame_names:
        raise TorqlineError(unknown_name("frame", frame, robot.frame_names))
    if not needed:
        raise TorqlineError(
            f"nothing would use the frame {frame!r}. It places the Jacobian ({option('also', 'jacobian')}) "
            f"and a run-time payload or wrench ({option('runtime', ['payload', 'wrench'])})."
        )
    return frame


def check_size(robot: Robot) -> None:
    axes = sum(len(joint.velocity_names) for joint in model_of(robot).moving_joints)
    if axes > MAX_AXES:
        raise TorqlineError(
            f"{robot.name}: the export takes up to {MAX_AXES} joint axes, since its code is unrolled, and "
            f"this robot has {axes:,}. Lock some joints, with {option('joints')}."
        )
