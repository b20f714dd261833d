"""The viewer, on servers that these tests start: through its handles, and in a real browser."""

import http.client
import io
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from support.cli import torqline
from support.diagnostics import has, refused, warned
from support.manual import ROOT

viser = pytest.importorskip("viser")

import torqline as tq  # noqa: E402
from torqline._jobs.viewing import usage  # noqa: E402
from torqline._jobs.viewing.scene import BOXES, CENTRES, FRAMES, inertia_box  # noqa: E402
from torqline._model.geometry import Inertia, Transform, matrix3  # noqa: E402

NAME = "<img src=x onerror=window.ran=1>/**b**"
# The elbow has an awkward name and no limit on its torque.
ARM = (ROOT / "examples/tutorial/arm.urdf").read_text(encoding="utf-8").replace('effort="25" ', "")
ARM = ARM.replace('"column"', '"柱/ü"').replace('"elbow"', f'"{NAME.replace("<", "&lt;")}"')


@pytest.fixture(scope="module")
def arm():
    return tq.load(ARM).with_payload("tool", 6.0)


@pytest.fixture
def shown():
    """Starts a viewer, and gives what it draws."""
    with ExitStack() as stack:
        yield lambda *given, **options: display(
            stack.enter_context(tq.view(*given, port=0, block=False, **options))
        )


def display(viewer):
    return vars(viewer)["_display"]


def one_joint(folder, joint):
    text = f'format = 1\nlinks.b.mass = 1\n[joints.j]\nparent = "a"\nchild = "b"\n{joint}'
    (folder / "r.toml").write_text(text, encoding="utf-8")
    return tq.load(folder / "r.toml")


def test_the_inertia_box_of_a_box_is_that_box():
    sides, turn = np.array([0.5, 0.3, 0.1]), Transform.from_xyz_rpy(rpy=(0.3, -1, 2))
    body = Inertia(2.0, about_com=matrix3(np.diag(2.0 * (sides @ sides - sides**2) / 12))).moved(turn)
    found, axes = inertia_box(body)
    assert found == pytest.approx(sides) and np.linalg.det(axes) == pytest.approx(1)
    assert abs(axes.T @ turn.rotation) == pytest.approx(np.eye(3), abs=1e-9)


def test_no_share_within_a_limit_looks_unknown_or_beyond_it():
    within = np.array([usage.colour_of(x) for x in np.linspace(0, 1, 101)])
    assert (usage.colour_of(np.nan), usage.colour_of(1.001)) == (usage.UNKNOWN, usage.BEYOND)
    assert min(np.linalg.norm(within - x, axis=1).min() for x in (usage.UNKNOWN, usage.BEYOND)) > 50


def test_a_pose_is_drawn_with_the_torques_that_hold_it(shown, arm):
    poser = shown(arm)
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


def test_a_peak_of_one_row_is_never_hidden(shown, arm):
    motion = tq.motions.sinusoids([0.5, 0.5, 0.5], 0.5, 2.0)
    moment = np.zeros((len(motion), 3))
    moment[777, 2] = 120 + arm.torques_along(motion)[777, 0]  # so the waist gives −120 N·m, of 40
    player = shown(arm, motion, wrenches=[tq.Wrench("柱/ü", moment=moment)])
    assert "300%" in player.table.content and player.usages["Torque"].peak_row == 777
    player.pause_at(motion.t[777])
    assert tuple(player.scene.markers["waist"].color) == usage.BEYOND
    assert player.scene.bodies["forearm"].position == pytest.approx(arm.pose(motion.q[777], "forearm")[:3, 3])


def test_the_command_plays_the_torques_of_torqline_torques(monkeypatch, tmp_path):
    players = []
    monkeypatch.setattr(
        "torqline._jobs.viewing.viewer.Viewer.run", lambda self: players.append(display(self))
    )
    log = [ROOT / "examples/tutorial" / name for name in ("arm.urdf", "log.csv")]
    options = [*log, "--span", "2:3", "--wrench", "tool:0,0,-20", "--payload", "1"]
    torqline("view", *options, "--port", "0")
    torqline("torques", *options, "-o", tmp_path / "tau.csv")
    table = np.loadtxt(tmp_path / "tau.csv", delimiter=",", skiprows=1)
    assert players[0].usages["Torque"].values == pytest.approx(table[:, 1:])
    assert players[0].q == pytest.approx(
        np.loadtxt(log[1], delimiter=",", skiprows=2)[200:301, 1:4], abs=1e-3
    )


def test_an_unknown_row_hides_no_excess_and_passes_nothing():
    shares = np.array([[0.5, 1.2, 0.1], [np.nan, np.nan, 0.3]])
    assert usage.Usage("abc", "NNN", shares, shares).peaks == pytest.approx([np.nan, 1.2, 0.3], nan_ok=True)


def test_a_closed_chain_follows_its_sliders_or_says_that_it_cannot(shown):
    delta = tq.load("delta")
    poser = shown(delta)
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
def test_one_joint_one_point_and_one_row_are_enough(joint, shown, tmp_path):
    robot = one_joint(tmp_path, joint)
    rest = np.zeros((1, robot.nv))
    player = shown(robot, tq.Trajectory([5.0], [np.clip(robot.neutral, *robot.limits[:2])], rest, rest))
    for viewer in (player, shown(robot)):
        assert viewer.scene.markers["j"].wireframe and np.isfinite(viewer.scene.bounds).all()
    assert [x.peak_row for x in player.usages.values()] == [0, 0]


def test_a_helical_joint_rises_by_its_lead_in_each_turn(shown, tmp_path):
    screw = one_joint(tmp_path, 'type = "helical"\naxis = [0, 0, 1]\nlead = 0.02\neffort_limit = 0.1')
    poser = shown(screw)
    poser.move(0, 180 / np.pi, 3600.0)
    assert poser.scene.bodies["b"].position == pytest.approx([0, 0, 0.2])
    assert "31%" in poser.table.content  # 9.81 · 0.02 / 2π = 0.0312 N·m


def test_an_impossible_inertia_is_named(tmp_path):
    robot = tq.load("two-link")
    parameters = robot.inertial_parameters
    parameters[1, 9] *= 9
    with tq.view(robot.with_inertial_parameters(parameters), port=0, block=False) as viewer:
        assert has(viewer.notes, "impossible-inertia", "link2")


def test_a_limit_on_acceleration_is_shown_first_if_it_is_the_worst(shown, tmp_path):
    robot = one_joint(
        tmp_path, 'type = "continuous"\naxis = [0, 0, 1]\nvelocity_limit = 4\nacceleration_limit = 2'
    )
    player = shown(robot, tq.Trajectory([0.0, 0.1], [[0.0], [0.015]], [[0.0], [0.3]], [[3.0], [3.0]]))
    assert "Fail" in player.headline.content and "150%" in player.table.content


@pytest.fixture(scope="module")
def served(arm):
    with tq.view(arm, port=0, block=False) as viewer:
        yield viewer


SOCKET = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Protocol": f"viser-v{viser.__version__}",
}


@pytest.mark.parametrize("socket", [False, True])
@pytest.mark.parametrize(
    ("path", "headers", "accepted"),
    [
        ("{token}", {}, True),
        ("{token}/?x=1", {"Origin": "http://127.0.0.1:{port}"}, True),
        ("{token}", {"Host": "localhost:9", "Origin": "http://localhost:9"}, True),  # through ssh -L
        ("/", {}, False),
        ("/index.html", {"Origin": "http://127.0.0.1:{port}"}, False),
        ("/" + "0" * 32, {}, False),
        ("{token}0", {}, False),
        ("/?{token}", {}, False),
        ("{token}", {"Origin": "https://example.invalid"}, False),
        ("{token}", {"Origin": "http://127.0.0.1:9"}, False),
        ("{token}", {"Origin": "null"}, False),
        ("{token}", {"Host": "example.invalid:{port}", "Origin": "http://example.invalid:{port}"}, False),
    ],
)
def test_every_connection_needs_the_token_and_the_pages_own_origin(served, socket, path, headers, accepted):
    address = urlsplit(served.url)
    headers = {name: x.format(port=address.port) for name, x in headers.items()} | (SOCKET if socket else {})
    with closing(http.client.HTTPConnection(address.hostname, address.port, timeout=60)) as connection:
        connection.request("GET", path.format(token=address.path), headers=headers)
        assert connection.getresponse().status == ((101 if socket else 200) if accepted else 403)


def test_it_stays_on_this_machine_and_keeps_its_secret(served, arm, monkeypatch):
    tunnels, opened = [], []
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *place: tunnels.append(place))
    monkeypatch.setattr("webbrowser.open", opened.append)
    with tq.view(arm, port=0, open_browser=True, block=False) as viewer:
        server, token = display(viewer).server, urlsplit(viewer.url).path
        assert server.get_host() == "127.0.0.1" and server.request_share_url() is None and not tunnels
        assert len(token) > 32 and token not in served.url and token not in opened[0]
        page = Path(url2pathname(urlsplit(opened[0]).path))
        assert viewer.url in page.read_text() and (os.name == "nt" or not page.parent.stat().st_mode & 0o077)
    assert not page.exists()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"span": (1, 2)}, "unused-option"),
        ({"motion": "log.csv", "output": "tau.csv"}, "unused-option"),
        ({"port": -1}, "bad-input"),
        ({"friction": "no"}, "bad-input"),
    ],
)
def test_bad_keywords(arm, options, code):
    with refused(code):
        tq.view(arm, block=False, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ur5e", "--span", "1:2"], "--span"),
        (["ur5e", "--degrees"], "--degrees"),
        (["ur5e", "--port", "70000"], "--port"),
        (["ur5e", ROOT / "examples/pick_and_place.toml", "--span", "90:"], "90"),
    ],
)
def test_bad_input_starts_no_server(arguments, message):
    assert message in torqline("view", *arguments, status=2).stderr


def pixels(picture, hue):
    """How many have about this hue, in degrees, and are not grey."""
    h, s, _ = np.moveaxis(np.asarray(picture.convert("HSV"), dtype=float), 2, 0)
    return int(((abs((h * 360 / 255 - hue + 180) % 360 - 180) < 8) & (s > 40)).sum())


CONNECTS = f"""url => new Promise(done => {{
    const socket = new WebSocket(url, "viser-v{viser.__version__}");
    socket.onopen = () => done(true);
    socket.onerror = () => done(false);
}})"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        pytest.skip("no Chromium on PATH")
    playwright.expect.set_options(timeout=120_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--enable-unsafe-swiftshader"])


class Tab:
    """A viewer's page. It notes each request for another address, and lets none out."""

    def __init__(self, page, url, folder):
        from playwright.sync_api import expect

        self.page, self.folder, self.expect, self.elsewhere = page, folder, expect, []
        page.route(
            lambda x: not x.startswith(url), lambda x: (self.elsewhere.append(x.request.url), x.abort())
        )
        page.set_default_timeout(120_000)
        page.goto(f"{url}/?fixedDpr=1")
        page.add_style_tag(content=".mantine-Notifications-root {display: none}")  # on software rendering
        self.numbers = page.locator("input.mantine-NumberInput-input")

    def shows(self, name, condition):
        for _ in range(20):
            scene = {"x": 0, "y": 0, "width": 600, "height": 640}
            data = self.page.screenshot(path=self.folder / f"{name}.png", clip=scene)
            if condition(Image.open(io.BytesIO(data))):
                return
            self.page.wait_for_timeout(300)
        pytest.fail(f"see {self.folder / name}.png")

    def says(self, text):
        self.expect(self.page.locator("body")).to_contain_text(text)

    def cell(self, joint, column):
        return self.page.locator("tr", has_text=joint).locator("td").nth(column)


@pytest.fixture
def visit(browser, tmp_path):
    with browser.new_page(viewport={"width": 1000, "height": 640}) as page:
        yield lambda url: Tab(page, url, tmp_path)


CYAN, PURPLE, PINK, RED = 180, 264, 313, 343
CYAN_ARM = ARM.replace("0.62 0.68 0.76", "0 1 1")


@pytest.mark.external
def test_the_command_in_a_browser(browser, visit, tmp_path):
    (tmp_path / "arm.urdf").write_text(CYAN_ARM, encoding="utf-8")
    cycle = ROOT / "examples/tutorial/cycle.toml"
    command = [sys.executable, "-m", "torqline", "view", "arm.urdf", cycle, "--payload", "4", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/\w+", viewer.stdout.readline())[0]
            use(visit(url))
            # The server's own refusal is a page without the token; a blank page has another origin.
            page, socket = browser.new_page(), url.replace("http", "ws")
            assert page.evaluate(CONNECTS, socket) is False
            assert page.goto(url.rpartition("/")[0]).status == 403
            assert [page.evaluate(CONNECTS, x) for x in (socket.rpartition("/")[0], socket)] == [False, True]
        finally:
            viewer.send_signal(signal.SIGINT)
    assert viewer.returncode == 130


def use(tab):
    page, expect, cell = tab.page, tab.expect, tab.cell
    expect(cell(NAME, 2)).to_have_text("unknown")
    tab.shows("meshes", lambda x: pixels(x, CYAN) > 500)
    page.get_by_label("Meshes").click()
    tab.shows("at rest", lambda x: pixels(x, CYAN) < 100 and pixels(x, RED) < 30)

    page.get_by_text("Go to the peak").click()
    expect(cell("shoulder", 2)).to_have_text(cell("shoulder", 3).inner_text())
    tab.shows("peak", lambda x: pixels(x, RED) > 100)

    tab.numbers.first.fill("0.1")  # the pause at the start
    expect(cell("waist", 1)).to_have_text("0 N·m")
    expect(cell("shoulder", 2)).not_to_have_text(cell("shoulder", 3).inner_text())
    page.get_by_label("Names").click()
    tab.shows("names", lambda x: pixels(x, RED) < 30)
    page.get_by_label("Play", exact=True).click()
    expect(tab.numbers.first).not_to_have_value("0.1")
    assert page.evaluate("window.ran") is None and not tab.elsewhere
    assert not page.locator(".tabler-icon-share").count()
    page.close()


@pytest.mark.external
def test_a_browser_shows_the_wrong_link_the_missing_mesh_and_the_key(visit):
    mesh = f"package://kit/{'deep/' * 12}base.stl"
    text = CYAN_ARM.replace('"0.0028" iyy="0.054" izz="0.054"', '"2.8" iyy="54" izz="54"')
    with warned("large-inertia", "upper_arm"):
        robot = tq.load(text.replace('<cylinder radius="0.11" length="0.1"/>', f'<mesh filename="{mesh}"/>'))
    with warned("missing-mesh", mesh), tq.view(robot, port=0, block=False) as viewer:
        assert has(viewer.notes, "large-inertia", "upper_arm")
        tab = visit(viewer.url)
        for words in ("'upper_arm'", mesh, "centre of mass", "axes", "uniform box", "in doubt"):
            tab.says(words)
        tab.shows("marked", lambda x: min(pixels(x, PINK), pixels(x, CYAN)) > 500)


@pytest.mark.external
def test_a_browser_shows_the_whole_fitted_arm_with_its_shapes(visit, tmp_path):
    def is_upright_and_whole(picture):
        top = picture.crop((0, 0, 600, 200))
        inside = pixels(picture.crop((10, 10, 590, 630)), CYAN) == pixels(picture, CYAN)
        return inside and pixels(top, CYAN) > 300 and pixels(top, PURPLE) > 100

    text = (ROOT / "examples/tutorial/arm.urdf").read_text(encoding="utf-8")
    (tmp_path / "arm.urdf").write_text(text.replace("0.62 0.68 0.76", "0 1 1"), encoding="utf-8")
    tq.identify(tq.load(tmp_path / "arm.urdf"), ROOT / "examples/tutorial/log.csv").save(
        tmp_path / "fitted.toml"
    )
    with tq.view(tq.load(tmp_path / "fitted.toml"), port=0, block=False) as viewer:
        tab = visit(viewer.url)
        tab.numbers.nth(1).fill("90")
        tab.shows("raised", is_upright_and_whole)


@pytest.mark.external
def test_a_browser_fails_a_speed_at_its_time_in_the_log(visit):
    log = np.loadtxt(ROOT / "examples/tutorial/log.csv", delimiter=",", skiprows=2)[600:1001]
    speeds = abs(log[:, 4])
    text = (ROOT / "examples/tutorial/arm.urdf").read_text(encoding="utf-8")
    robot = tq.load(text.replace('velocity="3"', f'velocity="{speeds.max() / 1.28}"', 1))
    with tq.view(robot, ROOT / "examples/tutorial/log.csv", span=(6, 10), port=0, block=False) as viewer:
        tab = visit(viewer.url)
        tab.says(re.compile(r"Fail.*speed of waist.*128%"))
        tab.expect(tab.numbers.first).to_have_value("6")
        tab.page.get_by_text("Go to the peak").click()
        tab.expect(tab.cell("waist", 2)).to_have_text("128%")
        assert float(tab.numbers.first.input_value()) == pytest.approx(log[speeds.argmax(), 0], abs=0.05)
