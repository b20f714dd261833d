"""Fast robot inverse dynamics: joint torques from a robot and a motion.

The names in `__all__` and the modules `control`, `motions` and `space` are the public API. They load on first
use, so that importing the package costs next to nothing.
"""

from importlib import import_module as _import_module

from torqline._base.pickles import _unpickle as _unpickle
from torqline._base.version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torqline import control as control
    from torqline import motions as motions
    from torqline import space as space
    from torqline._backends.threads import set_threads as set_threads
    from torqline._base.errors import Diagnostic as Diagnostic
    from torqline._base.errors import TorqlineError as TorqlineError
    from torqline._base.errors import TorqlineWarning as TorqlineWarning
    from torqline._base.migration import unpickle as unpickle
    from torqline._formats.logs.stream import read_log as read_log
    from torqline._formats.robots.loading import from_dh as from_dh
    from torqline._formats.robots.loading import load as load
    from torqline._formats.robots.loading import planar_arm as planar_arm
    from torqline._jobs.export.export import export_c as export_c
    from torqline._jobs.identification.excitation import exciting_motion as exciting_motion
    from torqline._jobs.identification.identify import identify as identify
    from torqline._jobs.info import info as info
    from torqline._jobs.mujoco_adapter.adapter import MuJoCoAdapter as MuJoCoAdapter
    from torqline._jobs.planning.plan import plan as plan
    from torqline._jobs.sensing.observer import MomentumObserver as MomentumObserver
    from torqline._jobs.sensing.sense import sense as sense
    from torqline._jobs.simulation.simulate import simulate as simulate
    from torqline._jobs.sizing.size import size as size
    from torqline._jobs.torques.torques import torques as torques
    from torqline._jobs.verification.verify import verify as verify
    from torqline._jobs.viewing.viewer import view as view
    from torqline._motion.trajectory import Trajectory as Trajectory
    from torqline._robot.contacts import Contact as Contact
    from torqline._robot.function import Function as Function
    from torqline._robot.function import compile as compile
    from torqline._robot.robot import Robot as Robot
    from torqline._robot.surroundings import BaseMotion as BaseMotion
    from torqline._robot.surroundings import Wrench as Wrench
del TYPE_CHECKING

_HOMES = {
    "BaseMotion": "_robot.surroundings",
    "Contact": "_robot.contacts",
    "Diagnostic": "_base.errors",
    "Function": "_robot.function",
    "MomentumObserver": "_jobs.sensing.observer",
    "MuJoCoAdapter": "_jobs.mujoco_adapter.adapter",
    "Robot": "_robot.robot",
    "TorqlineError": "_base.errors",
    "TorqlineWarning": "_base.errors",
    "Trajectory": "_motion.trajectory",
    "Wrench": "_robot.surroundings",
    "compile": "_robot.function",
    "exciting_motion": "_jobs.identification.excitation",
    "export_c": "_jobs.export.export",
    "from_dh": "_formats.robots.loading",
    "identify": "_jobs.identification.identify",
    "info": "_jobs.info",
    "load": "_formats.robots.loading",
    "plan": "_jobs.planning.plan",
    "planar_arm": "_formats.robots.loading",
    "read_log": "_formats.logs.stream",
    "sense": "_jobs.sensing.sense",
    "set_threads": "_backends.threads",
    "simulate": "_jobs.simulation.simulate",
    "size": "_jobs.sizing.size",
    "torques": "_jobs.torques.torques",
    "unpickle": "_base.migration",
    "verify": "_jobs.verification.verify",
    "view": "_jobs.viewing.viewer",
}
_MODULES = ("control", "motions", "space")

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return _import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, *_MODULES, "__version__"]
