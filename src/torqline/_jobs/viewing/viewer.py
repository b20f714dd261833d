"""`view`: a robot and its motion in the browser."""

from __future__ import annotations

import tempfile
import threading
import time
import webbrowser
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from torqline._base.console import note
from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike
from torqline._base.numbers import boolean
from torqline._base.options import option
from torqline._formats.logs.stream import LogSource
from torqline._jobs.left_out import left_out
from torqline._jobs.torques.torques import torques
from torqline._jobs.viewing.controls import Display, Player, Poser
from torqline._jobs.viewing.server import serving
from torqline._jobs.viewing.usage import paragraphs
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench

_TICK = 1 / 30  # s
_LAST_PORT = 65_000  # Viser goes on to higher ones if it is taken
_ONLY_OF_TORQUES = ("terms", "free_floating", "base_columns", "output", "keep_rows")


class Viewer:
    """A viewer that is being served. `close` stops it, as does the end of a `with` block."""

    url: str  # its address, with the secret that every connection needs
    notes: list[str]  # the text beside the table: the verdict on the motion, and its findings

    def __init__(self, port: int, display: Callable[[Any], Display], notes: Sequence[str]) -> None:
        with ExitStack() as stack:
            server, self.url = stack.enter_context(serving(port))
            self._display, self._closed, self.notes = display(server), threading.Event(), []
            self.add_notes([notes[0], *self._display.scene.notes, *notes])
            clock = threading.Thread(target=self._tick, daemon=True)
            clock.start()
            stack.callback(clock.join)
            stack.callback(self._closed.set)
            self._stack = stack.pop_all()

    def _tick(self) -> None:
        last = time.monotonic()
        while not self._closed.wait(_TICK):
            before, last = last, time.monotonic()
            self._display.advance(last - before)

    def add_notes(self, notes: Iterable[str]) -> None:
        """Shows more text beside the table."""
        self.notes = list(dict.fromkeys([*self.notes, *notes]))
        self._display.headline.content = f"<b>{paragraphs(self.notes[:1])}</b>"
        self._display.notes.content = paragraphs(self.notes[1:])

    def open_browser(self) -> None:
        """Opens the page in the default browser."""
        # Other users can read the browser's command line. So it gets a private file, which leads to the address.
        page = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "torqline.html")
        page.write_text(f'<meta http-equiv="refresh" content="0;url={self.url}">', encoding="utf-8")
        webbrowser.open(page.as_uri())

    def run(self) -> None:
        """Prints the address, and waits for Ctrl-C or for `close`."""
        print(f"Open {self.url} in a browser on this machine. Ctrl-C stops the viewer.", flush=True)
        while not self._closed.wait(0.2):  # Windows ignores Ctrl-C in a wait without an end
            pass

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def view(
    robot: Robot,
    motion: LogSource | Sequence[PathLike] | None = None,
    *,
    friction: bool = True,
    wrenches: Sequence[Wrench] | None = None,
    port: int = 8080,
    open_browser: bool = False,
    block: bool = True,
    **options: Any,
) -> Viewer:
    """Shows a robot's meshes, frames and inertias in the browser, and plays a motion against its limits.

    Args:
        motion: a Trajectory, or the path of a log or a motion file. Without one, each joint has a slider.
        friction, wrenches: as for `torques`.
        port: on 127.0.0.1. If it is taken, the next free one is used. 0 is any.
        open_browser: open the page in the default browser.
        block: print the address, and wait for Ctrl-C. With False, it returns the running viewer at once.
        options: for a motion, the keywords of `torques` for contacts, for `span` and for reading a log.
    """
    if not (find_spec("viser") and find_spec("trimesh")):
        fix = 'Install it with: pip install ".[view]" (in the Torqline checkout).'
        raise TorqlineError("the viewer needs Viser.", code="missing-extra", fix=fix)
    from torqline._jobs.viewing.shapes import shapes_of

    robot, friction = checked_robot(robot), boolean("friction", friction)
    if not (isinstance(port, int) and 0 <= port <= _LAST_PORT):
        raise TorqlineError(f"port is {port!r}. Give a whole number from 0 to {_LAST_PORT}.")
    for name in options:
        if motion is None or name in _ONLY_OF_TORQUES:
            cause = f"{option(name)} has no use {'without a motion' if motion is None else 'in the viewer'}."
            raise TorqlineError(cause, code="unused-option", fix="Leave it out.")
    shapes, not_shown = shapes_of(model_of(robot))
    for warning in not_shown:
        warning.warn()
    display: Callable[[Any], Display]
    if motion is None:
        hung = ", hung by its base" * robot.floating
        notes = [f"The torques hold the robot still in this pose{hung}.", *left_out(robot)]
        display = partial(Poser, robot, shapes, wrenches, friction)
    else:
        result = torques(robot, motion, friction=friction, wrenches=wrenches, **options)
        notes = str(result).splitlines()
        display = partial(Player, robot, shapes, result.motion, result.tau, friction)
    note("\n".join(notes))
    viewer = Viewer(port, display, [*notes, *not_shown])
    if open_browser:
        viewer.open_browser()
    if block:
        with viewer, suppress(KeyboardInterrupt):
            viewer.run()
    return viewer
