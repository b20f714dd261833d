"""Makes the pictures in docs/pictures: python docs/tools/pictures.py [NAME...]

The reports are the commands' own plots. The viewer's picture needs the `view` extra, Playwright and Chromium.
"""

import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import diagrams
import matplotlib
import numpy as np
from PIL import Image

import torqline as tq
from torqline._cli.main import main

ROOT = Path(__file__).parents[2]
ARM, LOG, CYCLE = (ROOT / "examples/tutorial" / name for name in ("arm.urdf", "log.csv", "cycle.toml"))
WIDTH = 1000  # pixels


def drawing(draw, path):
    with matplotlib.rc_context({"svg.hashsalt": "torqline"}):  # the same bytes each time
        draw().savefig(path, metadata={"Date": None})


def plot(arguments, path):
    assert main([*map(str, arguments), "--plot", str(path)]) == 0


def sensing(path):
    """The push of docs/sensing.md."""
    robot, rng = tq.load("ur5e"), np.random.default_rng(0)
    real = robot.with_payload("tool", 1.0)

    def record(hertz, push):
        m = tq.motions.sinusoids([0.4] * 6, hertz, 6.0, center=[0, -1.2, 1.4, -1.0, 1.2, 0], rate=500)
        force = np.outer((m.t >= 3) & (m.t < 3.5), push)
        tau = real.inverse_dynamics(m.q, m.v, m.a, wrenches=[tq.Wrench("tool", force)])
        return tq.Trajectory(m.t, m.q, m.v, m.a, rng.normal(tau, 0.1 + 0.5 * np.abs(m.v)))

    fit = tq.identify(robot, record([0.5, 0.4, 0.3, 0.6, 0.45, 0.35], [0, 0, 0]))
    with tempfile.TemporaryDirectory() as folder:
        log, m = Path(folder) / "log.npz", record(0.4, [0, 0, -20])
        np.savez(log, t=m.t, q=m.q, v=m.v, tau=m.tau)
        fit.save(Path(folder) / "fitted.toml")
        plot(["sense", Path(folder) / "fitted.toml", log, "--frame", "tool"], path)


def example(name, path):
    subprocess.run([sys.executable, ROOT / "examples" / name, path.parent], check=True)


def viewer(path):
    from playwright.sync_api import sync_playwright

    command = [sys.executable, "-m", "torqline", "view", ARM, CYCLE, "--payload", "3.5", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as driver:
        try:
            url = server.stdout.readline().split()[1]
            browser = driver.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
            )
            page = browser.new_page(viewport={"width": 1100, "height": 620}, device_scale_factor=1.5)
            page.set_default_timeout(120_000)
            page.goto(f"{url}/?fixedDpr=1.5")
            page.add_style_tag(content=".mantine-Notifications-root {display: none}")
            page.get_by_text("Go to the peak").click()
            page.wait_for_timeout(5000)
            page.screenshot(path=path)
        finally:
            server.send_signal(signal.SIGINT)


def shrink(path):
    picture = Image.open(path).convert("RGB")
    picture.thumbnail((WIDTH, 2 * WIDTH), Image.Resampling.LANCZOS)
    picture.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(path, optimize=True)


PICTURES = {
    "frames.svg": partial(drawing, diagrams.frames),
    "wrenches.svg": partial(drawing, diagrams.wrenches),
    "pipeline.svg": partial(drawing, diagrams.pipeline),
    "torques.png": partial(plot, ["torques", ARM, LOG]),
    "identification.png": partial(plot, ["identify", ARM, LOG]),
    "simulation.png": partial(
        plot, ["simulate", "two-link", ROOT / "examples/sine_sweep.toml", "--kp", 100, "--kd", 20]
    ),
    "sizing.png": partial(
        plot, ["size", "ur5e", ROOT / "examples/pick_and_place.toml", "--catalogue", "illustrative"]
    ),
    "sensing.png": sensing,
    "stand_in_mujoco.png": partial(example, "stand_in_mujoco.py"),
    "trot_in_mujoco.png": partial(example, "trot_in_mujoco.py"),
    "viewer.png": viewer,
}

if __name__ == "__main__":
    for name, make in PICTURES.items():
        path = ROOT / "docs/pictures" / name
        if path.stem in (sys.argv[1:] or [path.stem]):
            make(path)
            if path.suffix == ".png":
                shrink(path)
