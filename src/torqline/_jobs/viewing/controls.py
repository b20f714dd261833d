"""The viewer's side panel: the controls that move the scene, and the table of the joints."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.poses import assembled
from torqline._jobs.viewing.scene import MESHES, NAMES, Scene
from torqline._jobs.viewing.usage import KEY, Usage, paragraphs, usages
from torqline._motion.trajectory import Trajectory
from torqline._report.tables import printable
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench

if TYPE_CHECKING:
    from torqline._jobs.viewing.shapes import Visual

_SPEEDS = {"0.1×": 0.1, "0.25×": 0.25, "1×": 1.0, "4×": 4.0, "20×": 20.0}
_POSES_IN_VIEW = 500  # of a motion or of the sliders; the camera has room for these


class Display:
    """What is there with a motion or without: the scene, its layers, and the table."""

    def __init__(self, robot: Robot, shapes: Sequence[Visual], poses: Array, server: Any) -> None:
        self.server, self.gui, self.robot = server, server.gui, robot
        self.scene = Scene(server.scene, robot, shapes, poses)
        self.scene.aim(server.initial_camera)
        self.gui.set_panel_label(printable(robot.name))
        self.headline = self.gui.add_html("")
        self._lock = threading.RLock()  # Viser calls back on threads of its own

    def on_update(self, control: Any, action: Callable[[Any], None]) -> None:
        """Calls `action` with the control's value whenever a user changes it."""

        def changed(event: Any) -> None:
            if event.client is not None:
                with self._lock:
                    action(control.value)

        control.on_update(changed)

    def add_readout(self) -> None:
        """The lower part of the panel."""
        self.table, _, self.notes = map(self.gui.add_html, ("", KEY, ""))
        with self.gui.add_folder("Show"):
            for layer in (name for name, handles in self.scene.layers.items() if handles):
                box = self.gui.add_checkbox(layer, layer != NAMES)
                self.on_update(box, partial(self.scene.set, layer, "visible"))
            if self.scene.layers[MESHES]:
                opacity = self.gui.add_slider("Opacity", 0.1, 1.0, 0.05, 0.4)
                self.on_update(opacity, partial(self.scene.set, MESHES, "opacity"))
                self.scene.set(MESHES, "opacity", opacity.value)

    def draw(self, q: Array, usage: Usage, row: int, with_peaks: bool) -> None:
        with self.server.atomic():
            self.scene.place(q)
            self.scene.colour(dict(zip(usage.joints, usage.shares[row], strict=True)))
            self.table.content = usage.html(row, with_peaks)

    def advance(self, seconds: float) -> None:
        """Lets this much time pass."""


class Poser(Display):
    """A slider for each joint. The colours are those of the torques that hold the pose."""

    def __init__(
        self,
        robot: Robot,
        shapes: Sequence[Visual],
        loads: Sequence[Wrench] | None,
        friction: bool,
        server: Any,
    ) -> None:
        limits, model = robot.limits, model_of(robot)
        self.q, self.loads = np.clip(robot.neutral, limits.lower, limits.upper), loads
        self.friction = friction  # at rest, it is the torque offsets
        size = sum(math.hypot(*x.origin.translation) for x in model.joints) or 1.0
        sliders, poses, random = [], np.tile(self.q, (_POSES_IN_VIEW, 1)), np.random.default_rng(0)
        for joint in (x for x in model.independent_joints if x.type.single_axis):
            k, pitch = model.position_names.index(joint.name), joint.type.pitch
            unit, scale, reach = ("mm", 1e3, size) if joint.type.slides else ("°", 180 / math.pi, math.pi)
            reach = max(reach, size / abs(pitch)) if pitch else reach  # without limits, each way
            ends = [limits.lower[k], limits.upper[k]]
            low, high = np.nan_to_num(ends, neginf=self.q[k] - reach, posinf=self.q[k] + reach)
            poses[1:, k] = low + (high - low) * random.uniform(-0.1, 1.1, len(poses) - 1).clip(0, 1)
            low, high, start = (round(float(x * scale), 1) for x in (low, high, self.q[k]))
            sliders.append(
                (partial(self.move, k, scale), f"{printable(joint.name)} ({unit})", low, high, 0.1, start)
            )
        super().__init__(robot, shapes, assembled(robot, poses), server)
        with self.gui.add_folder("Pose"):
            for move, *slider in sliders:
                self.on_update(self.gui.add_slider(*slider), move)
        self.add_readout()
        self.show()

    def move(self, index: int, scale: float, value: float) -> None:
        self.q[index] = value / scale
        try:
            self.show()
        except TorqlineError as error:  # as where a loop cannot close
            self.scene.colour(dict.fromkeys(self.scene.markers, math.nan))
            self.table.content = paragraphs([f"This pose is not shown: {error}"])

    def show(self) -> None:
        rest = np.zeros((1, self.robot.nv))
        tau = self.robot.inverse_dynamics(self.q, rest, rest, self.loads, friction=self.friction)
        held = usages(self.robot, Trajectory([0.0], [self.q], rest, rest), tau, self.friction)
        self.draw(self.q, held["Torque"], 0, with_peaks=False)


class Player(Display):
    """Plays a motion. Playing skips rows, so the table also has each joint's peak over all of them."""

    def __init__(
        self,
        robot: Robot,
        shapes: Sequence[Visual],
        motion: Trajectory,
        tau: Array,
        friction: bool,
        server: Any,
    ) -> None:
        self.q, self.t, self.now = motion.q, motion.t, float(motion.t[0])
        spaced = range(0, len(motion), math.ceil(len(motion) / _POSES_IN_VIEW))
        super().__init__(
            robot, shapes, self.q[[*spaced, *self.q.argmin(axis=0), *self.q.argmax(axis=0)]], server
        )
        self.usages = usages(robot, motion, tau, friction)
        self.playing = self.gui.add_checkbox("Play", False)
        start, end = math.floor(self.now * 1e3 + 1e-6) / 1e3, math.ceil(self.t[-1] * 1e3 - 1e-6) / 1e3
        self.clock = self.gui.add_slider("Time (s)", start, end, 0.001, start)
        self.speed = self.gui.add_dropdown("Playback", list(_SPEEDS), initial_value="1×")
        # Torque comes first, unless another quantity is further beyond its limit.
        worst = max(self.usages, key=lambda name: np.fmax.reduce(self.usages[name].peaks, initial=1.0))
        self.quantity = self.gui.add_dropdown("Colour by", list(self.usages), initial_value=worst)
        peak = self.gui.add_button("Go to the peak")
        peak.on_click(lambda _: self.pause_at(self.t[self.usages[self.quantity.value].peak_row]))
        self.on_update(self.clock, self.pause_at)
        self.on_update(self.quantity, lambda _: self.show(self.now))
        self.add_readout()
        self.show(self.now)

    def pause_at(self, seconds: float) -> None:
        with self._lock:
            self.playing.value = False
            self.show(seconds)

    def advance(self, seconds: float) -> None:
        with self._lock:
            if self.playing.value and (duration := self.t[-1] - self.t[0]) and self.server.get_clients():
                self.show(self.t[0] + (self.now - self.t[0] + seconds * _SPEEDS[self.speed.value]) % duration)

    def show(self, seconds: float) -> None:
        """The last row at or before this time, so a gap in a log holds the pose."""
        row = max(int(np.searchsorted(self.t, seconds + 1e-9, "right")) - 1, 0)
        self.now, self.clock.value = seconds, round(float(seconds), 3)
        self.draw(self.q[row], self.usages[self.quantity.value], row, with_peaks=True)
