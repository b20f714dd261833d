"""The viewer: a server on this machine, the scene, and the controls that move it."""

import io
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Any

import numpy as np
import viser

from torqline._base.errors import TorqlineError, listed
from torqline._base.numbers import Array
from torqline._jobs.viewing import panel
from torqline._jobs.viewing.scene import LAYERS, MESHES, NAMES, Scene
from torqline._jobs.viewing.shapes import Shape
from torqline._jobs.viewing.usage import Usage, usages
from torqline._motion.trajectory import Trajectory
from torqline._report.tables import printable
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench

HOST = "127.0.0.1"

_TICK = 1 / 30  # s
_SPEEDS = {"0.1×": 0.1, "0.25×": 0.25, "1×": 1.0, "4×": 4.0, "20×": 20.0}
_POSES_FRAMED = 50


@contextmanager
def serving(port: int) -> Iterator[Any]:
    """Viser's server on this port, or the next that is free."""
    with redirect_stdout(io.StringIO()):
        server: Any = viser.ViserServer(host=HOST, port=port, verbose=False)
    try:
        # Hiding the button is not enough: any client may ask for a public tunnel.
        server.request_share_url = lambda *_, **__: None
        server.gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()


class Viewer:
    """What does not depend on whether there is a motion: the scene, its layers, and the table of the joints."""

    def __init__(self, server: Any, robot: Robot, shapes: Sequence[Shape], poses: Array) -> None:
        self.server, self.gui, self.robot = server, server.gui, robot
        self.url = f"http://{HOST}:{server.get_port()}"
        self.scene = Scene(server.scene, robot, shapes, poses)
        self._lock = threading.RLock()  # Viser calls back on threads of its own
        self.gui.set_panel_label(printable(robot.name))
        # Plain light keeps the joints' colours near the legend's, and is quick without a GPU.
        server.scene.configure_environment_map(None)
        server.scene.configure_default_lights(cast_shadow=False)
        server.scene.add_light_ambient("/light", intensity=1.6)
        low, high = self.scene.bounds
        reach = max(float(np.linalg.norm(high - low)), self.scene.size)
        server.initial_camera.look_at = (low + high) / 2
        side = self.scene.heading - math.radians(65)  # nearly square to the robot's length
        toward = np.array([math.cos(side), math.sin(side), 0.4])
        server.initial_camera.position = (low + high) / 2 + 1.4 * reach * toward
        server.initial_camera.fov = math.radians(40)

    def on_update(self, control: Any, action: Callable[[Any], None]) -> None:
        """Calls `action` with the control's value whenever a user changes it."""

        def heard(event: Any) -> None:
            if event.client is not None:
                with self._lock:
                    action(control.value)

        control.on_update(heard)

    def add_readout(self, notes: Sequence[str]) -> None:
        """The lower part of the panel."""
        self.table = self.gui.add_html("")
        self.gui.add_html(panel.legend())
        if self.scene.impossible:
            notes = [
                f"No body can have the inertia of {listed(self.scene.impossible)}: see the pink box.",
                *notes,
            ]
        self.gui.add_html(panel.paragraphs(notes))
        with self.gui.add_folder("Show"):
            for layer in (x for x in LAYERS if self.scene.layers[x]):
                self.on_update(
                    self.gui.add_checkbox(layer, layer != NAMES), partial(self._set, layer, "visible")
                )
            if self.scene.layers[MESHES]:
                opacity = self.gui.add_slider("Opacity", 0.1, 1.0, 0.05, 0.4)
                self.on_update(opacity, partial(self._set, MESHES, "opacity"))
                self._set(MESHES, "opacity", opacity.value)

    def _set(self, layer: str, key: str, value: object) -> None:
        for handle in self.scene.layers[layer]:
            setattr(handle, key, value)

    def draw(self, q: Array, usage: Usage, row: int, peaks: Array | None = None) -> None:
        with self.server.atomic():
            self.scene.place(q)
            self.scene.colour(dict(zip(usage.joints, usage.shares[row], strict=True)))
            self.table.content = panel.table(usage, row, peaks)

    def advance(self, seconds: float) -> None:
        """Lets this much time pass."""

    def run(self) -> None:
        """Until it is interrupted."""
        last = time.monotonic()
        while True:
            time.sleep(_TICK)
            before, last = last, time.monotonic()
            with self._lock:
                self.advance(last - before)


class Poser(Viewer):
    """A slider for each joint. The colours are those of the torques that hold the pose."""

    def __init__(
        self,
        server: Any,
        robot: Robot,
        shapes: Sequence[Shape],
        notes: Sequence[str],
        wrenches: Sequence[Wrench] | None = None,
        friction: bool = True,
    ) -> None:
        limits, model = robot.limits, model_of(robot)
        self.q, self.wrenches = np.clip(robot.neutral, limits.lower, limits.upper), wrenches
        self.friction = friction  # at rest, the torque offsets
        super().__init__(server, robot, shapes, self.q[None])
        with self.gui.add_folder("Pose"):
            for joint in (x for x in model.independent_joints if x.type.single_axis):
                k = model.position_names.index(joint.name)
                slides = joint.type.slides
                unit, scale, reach = ("mm", 1e3, self.scene.size) if slides else ("°", 180 / math.pi, math.pi)
                ends = [limits.lower[k], limits.upper[k]]
                low, high = np.nan_to_num(ends, neginf=self.q[k] - reach, posinf=self.q[k] + reach) * scale
                low, high, start = (round(float(x), 1) for x in (low, high, self.q[k] * scale))
                slider = self.gui.add_slider(f"{printable(joint.name)} ({unit})", low, high, 0.1, start)
                self.on_update(slider, partial(self.move, k, scale))
        self.add_readout(notes)
        self.show(self.q)

    def move(self, index: int, scale: float, value: float) -> None:
        self.q[index] = value / scale
        try:
            self.show(self.q)
        except TorqlineError as error:  # as where a loop cannot close
            self.scene.colour(dict.fromkeys(self.scene.markers, math.nan))
            self.table.content = panel.paragraphs([f"This pose is not shown: {error}"])

    def show(self, q: Array) -> None:
        rest = np.zeros((1, self.robot.nv))
        tau = self.robot.inverse_dynamics(q, rest[0], rest[0], self.wrenches, friction=self.friction)
        self.draw(
            q, usages(self.robot, Trajectory([0.0], [q], rest, rest), tau[None], self.friction)["Torque"], 0
        )


class Player(Viewer):
    """Plays and scrubs a motion. Playing skips rows, so the table also has each joint's peak over all of them."""

    def __init__(
        self,
        server: Any,
        robot: Robot,
        shapes: Sequence[Shape],
        notes: Sequence[str],
        motion: Trajectory,
        tau: Array,
        friction: bool = True,
    ) -> None:
        super().__init__(server, robot, shapes, motion.q[:: math.ceil(len(motion) / _POSES_FRAMED)])
        self.q, self.t, self.now = motion.q, motion.t - motion.t[0], 0.0
        self.usages = usages(robot, motion, tau, friction)
        self.peaks = {name: usage.peaks for name, usage in self.usages.items()}
        self.playing = self.gui.add_checkbox("Play", False)
        self.clock = self.gui.add_slider("Time (s)", 0.0, math.ceil(self.t[-1] * 1e3) / 1e3, 0.001, 0.0)
        self.speed = self.gui.add_dropdown("Playback", list(_SPEEDS), initial_value="1×")
        self.quantity = self.gui.add_dropdown("Colour by", list(self.usages))
        self.peak = self.gui.add_button("Go to the peak")
        self.on_update(self.clock, self.pause_at)
        self.on_update(self.quantity, lambda _: self.show(self.now))
        self.peak.on_click(lambda _: self.pause_at(self.t[self.usages[self.quantity.value].peak_row]))
        self.add_readout(notes)
        self.show(0.0)

    def pause_at(self, seconds: float) -> None:
        with self._lock:
            self.playing.value = False
            self.show(seconds)

    def advance(self, seconds: float) -> None:
        if self.playing.value and self.t[-1] > 0 and self.server.get_clients():
            self.show((self.now + seconds * _SPEEDS[self.speed.value]) % self.t[-1])

    def show(self, seconds: float) -> None:
        """The last row at or before this time, so a gap in a log holds the pose."""
        self.now, name = seconds, self.quantity.value
        row = max(int(np.searchsorted(self.t, seconds + 1e-9)) - 1, 0)
        self.clock.value = round(float(seconds), 3)
        self.draw(self.q[row], self.usages[name], row, self.peaks[name])
