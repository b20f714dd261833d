"""The viewer, on servers that these tests start: through its handles, and in a real browser."""

import io
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from support.cli import torqline
from support.manual import ROOT

viser = pytest.importorskip("viser")

import torqline as tq  # noqa: E402
from torqline._jobs.viewing import usage  # noqa: E402
from torqline._jobs.viewing.scene import BOXES, CENTRES, FRAMES, inertia_box  # noqa: E402
from torqline._jobs.viewing.viewer import Player, Poser, serving  # noqa: E402
from torqline._model.geometry import Inertia, Transform, matrix3  # noqa: E402

NAME = "<img src=x onerror=window.ran=1>/**b**"
# The elbow has an awkward name and no limit on its torque.
ARM = (ROOT / "examples/tutorial/arm.urdf").read_text(encoding="utf-8").replace('effort="25" ', "")
ARM = ARM.replace('"column"', '"柱/ü"').replace('"elbow"', f'"{NAME.replace("<", "&lt;")}"')


@pytest.fixture(scope="module")
def arm():
    return tq.load(ARM).with_payload("tool", 6.0)


@pytest.fixture
def server():
    with serving(0) as server:
        yield server


def test_the_inertia_box_of_a_box_is_that_box():
    sides, turn = np.array([0.5, 0.3, 0.1]), Transform.from_xyz_rpy(rpy=(0.3, -1, 2))
    body = Inertia(2.0, about_com=matrix3(np.diag(2.0 * (sides @ sides - sides**2) / 12))).moved(turn)
    found, axes, possible = inertia_box(body)
    assert possible and found == pytest.approx(sides) and np.linalg.det(axes) == pytest.approx(1)
    assert abs(axes.T @ turn.rotation) == pytest.approx(np.eye(3), abs=1e-9)
    assert not inertia_box(Inertia(1.0, about_com=matrix3(np.diag([1, 1, 3]))))[2]


def test_no_share_within_a_limit_looks_unknown_or_beyond_it():
    within = np.array([usage.colour_of(x) for x in np.linspace(0, 1, 101)])
    assert (usage.colour_of(np.nan), usage.colour_of(1.001)) == (usage.UNKNOWN, usage.BEYOND)
    assert min(np.linalg.norm(within - x, axis=1).min() for x in (usage.UNKNOWN, usage.BEYOND)) > 50


def test_a_pose_is_drawn_with_the_torques_that_hold_it(server, arm):
    poser = Poser(server, arm, [], [])
    scene = poser.scene
    assert [len(scene.layers[x]) for x in (FRAMES, CENTRES, BOXES)] == [5, 4, 3]  # the payload is a point
    # Held level: 9.81 (3 · 0.2 + 1.5 · 0.56 + 6 · 0.75) = 58.3 N·m, of 48.
    assert "58.3" in poser.table.content and "121%" in poser.table.content
    looks = {name: (tuple(x.color), x.wireframe) for name, x in scene.markers.items()}
    assert looks == {
        "waist": (usage.RAMP[0], False),
        "shoulder": (usage.BEYOND, False),
        NAME: (usage.UNKNOWN, True),
    }
    assert "<img" not in poser.table.content

    poser.move(1, 180 / np.pi, 90.0)
    forearm = scene.bodies["forearm"]
    assert forearm.position == pytest.approx([0, 0, 0.76])
    assert Rotation.from_quat(np.roll(forearm.wxyz, -1)).apply([1, 0, 0]) == pytest.approx([0, 0, 1])
    assert tuple(scene.markers["shoulder"].color) == usage.RAMP[0]


def test_a_peak_of_one_row_is_never_hidden(server, arm):
    motion = tq.motions.sinusoids([0.5, 0.5, 0.5], 0.5, 2.0)
    tau = np.zeros_like(motion.v)
    tau[777, 0] = -60
    player = Player(server, arm, [], [], motion, tau)
    assert "150%" in player.table.content and player.usages["Torque"].peak_row == 777
    player.pause_at(motion.t[777])
    assert tuple(player.scene.markers["waist"].color) == usage.BEYOND
    assert player.scene.bodies["forearm"].position == pytest.approx(arm.pose(motion.q[777], "forearm")[:3, 3])


def test_the_command_plays_the_torques_of_torqline_torques(monkeypatch, tmp_path):
    players = []
    monkeypatch.setattr(Player, "run", lambda self: players.append(self))
    log = [ROOT / "examples/tutorial" / name for name in ("arm.urdf", "log.csv")]
    options = [*log, "--span", "2:3", "--wrench", "tool:0,0,-20", "--payload", "1"]
    assert "http://127.0.0.1:" in torqline("view", *options, "--port", "0").stdout
    torqline("torques", *options, "-o", tmp_path / "tau.csv")
    table = np.loadtxt(tmp_path / "tau.csv", delimiter=",", skiprows=1)
    assert players[0].usages["Torque"].values == pytest.approx(table[:, 1:])
    assert players[0].q == pytest.approx(
        np.loadtxt(log[1], delimiter=",", skiprows=2)[200:301, 1:4], abs=1e-3
    )


def test_an_unknown_row_hides_no_excess_and_passes_nothing():
    shares = np.array([[0.5, 1.2, 0.1], [np.nan, np.nan, 0.3]])
    assert usage.Usage("abc", "NNN", shares, shares).peaks == pytest.approx([np.nan, 1.2, 0.3], nan_ok=True)


def test_a_closed_chain_follows_its_sliders_or_says_that_it_cannot(server):
    delta = tq.load("delta")
    poser = Poser(server, delta, [], [])
    poser.move(0, 1.0, 0.4)
    for name, node in poser.scene.bodies.items():
        assert node.position == pytest.approx(delta.pose(poser.q, name)[:3, 3])
    assert [name for name, x in poser.scene.markers.items() if not x.wireframe] == list(delta.joint_names)

    poses = np.random.default_rng(0).uniform(-3, 3, (200, 3))
    poser.q = poses[delta.assembly_margin(poses) == 0][0]
    poser.move(0, 1.0, poser.q[0])
    assert "is not shown" in poser.table.content and all(x.wireframe for x in poser.scene.markers.values())


@pytest.mark.parametrize(
    "joint",
    [
        'type = "spherical"',
        'type = "prismatic"\naxis = [1, 0, 0]\nlower = 0.1\nupper = 0.10001',
        'type = "continuous"\naxis = [0, 0, -1]',
    ],
)
def test_one_joint_one_point_and_one_row_are_enough(joint, server, tmp_path):
    text = f'format = 1\nlinks.b.mass = 1\n[joints.j]\nparent = "a"\nchild = "b"\n{joint}'
    (tmp_path / "r.toml").write_text(text, encoding="utf-8")
    robot = tq.load(tmp_path / "r.toml")
    rest = np.zeros((1, robot.nv))
    player = Player(server, robot, [], [], tq.Trajectory([5.0], [robot.neutral], rest, rest), rest)
    for viewer in (player, Poser(server, robot, [], [])):
        assert viewer.scene.markers["j"].wireframe and np.isfinite(viewer.scene.bounds).all()
    assert [x.peak_row for x in player.usages.values()] == [0, 0]


def test_it_stays_on_this_machine(monkeypatch):
    tunnels = []
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *place: tunnels.append(place))
    with serving(0) as server:
        assert server.get_host() == "127.0.0.1"
        assert server.request_share_url() is None and not tunnels


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ur5e", "--span", "1:2"], "need a MOTION"),
        (["ur5e", "--degrees"], "need a MOTION"),
        (["ur5e", "--port", "70000"], "--port"),
        (["ur5e", ROOT / "examples/pick_and_place.toml", "--span", "90:"], "no row lies between"),
    ],
)
def test_bad_input_starts_no_server(arguments, message):
    assert message in torqline("view", *arguments, status=2).stderr


def pixels(picture, hue):
    """How many have about this hue, in degrees, and a strong colour."""
    h, s, _ = np.moveaxis(np.asarray(picture.convert("HSV"), dtype=float), 2, 0)
    return int(((abs((h * 360 / 255 - hue + 180) % 360 - 180) < 8) & (s > 70)).sum())


@pytest.mark.external
def test_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        pytest.skip("no Chromium on PATH")
    (tmp_path / "arm.urdf").write_text(ARM.replace("0.62 0.68 0.76", "0 1 1"), encoding="utf-8")
    cycle = ROOT / "examples/tutorial/cycle.toml"
    command = [sys.executable, "-m", "torqline", "view", "arm.urdf", cycle, "--payload", "4", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", viewer.stdout.readline())[0]
            with playwright.sync_playwright() as driver:
                browser = driver.chromium.launch(
                    executable_path=chromium, args=["--enable-unsafe-swiftshader"]
                )
                use(
                    browser.new_page(viewport={"width": 1000, "height": 640}),
                    url,
                    playwright.expect,
                    tmp_path,
                )
        finally:
            viewer.send_signal(signal.SIGINT)
    assert viewer.returncode == 130


def use(page, url, expect, folder):
    elsewhere = []
    page.route(
        lambda x: not x.startswith(url), lambda route: (elsewhere.append(route.request.url), route.abort())
    )
    page.set_default_timeout(120_000)
    expect.set_options(timeout=120_000)
    page.goto(f"{url}/?fixedDpr=1")
    page.add_style_tag(content=".mantine-Notifications-root {display: none}")  # on software rendering

    def scene_shows(name, condition):
        for _ in range(20):
            data = page.screenshot(
                path=folder / f"{name}.png", clip={"x": 0, "y": 0, "width": 600, "height": 640}
            )
            if condition(Image.open(io.BytesIO(data))):
                return
            page.wait_for_timeout(300)
        pytest.fail(f"see {folder / name}.png")

    def cell(joint, column):
        return page.locator("tr", has_text=joint).locator("td").nth(column)

    cyan, red = 180, 343
    expect(cell(NAME, 2)).to_have_text("unknown")
    scene_shows("meshes", lambda x: pixels(x, cyan) > 500)
    page.get_by_label("Meshes").click()
    scene_shows("at rest", lambda x: pixels(x, cyan) < 100 and pixels(x, red) < 30)

    page.get_by_text("Go to the peak").click()
    expect(cell("shoulder", 2)).to_have_text(cell("shoulder", 3).inner_text())
    scene_shows("peak", lambda x: pixels(x, red) > 100)

    clock = page.locator("input.mantine-NumberInput-input").first
    clock.fill("0.1")  # the pause at the start
    expect(cell("waist", 1)).to_have_text("0 N·m")
    expect(cell("shoulder", 2)).not_to_have_text(cell("shoulder", 3).inner_text())
    page.get_by_label("Names").click()
    scene_shows("names", lambda x: pixels(x, red) < 30)
    page.get_by_label("Play", exact=True).click()
    expect(clock).not_to_have_value("0.1")
    assert page.evaluate("window.ran") is None and not elsewhere
    assert not page.locator(".tabler-icon-share").count()
