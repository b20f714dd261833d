import json

import pytest

import torqline as tq

SLIDER = """format = 1
name = "slider"
links.block = { mass = 2, com = [0, 0, 0], inertia = [1, 1, 1] }
[joints.rail]
type = "prismatic"
parent = "ground"
child = "block"
axis = [1, 0, 0]
"""


@pytest.fixture(scope="package")
def two_link():
    return tq.load("two-link")


@pytest.fixture(scope="package")
def sweep():
    return tq.motions.sinusoids([0.5, 0.3], [0.5, 0.8], 3)


@pytest.fixture(scope="package")
def space_arm():
    return tq.load("space-arm")


@pytest.fixture(scope="package")
def slider(tmp_path_factory):
    """Makes a 2 kg block on a level rail along x. Options go to its joint."""

    def make(gear=None, **options):
        text = SLIDER + "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
        text += f"[drives.rail]\nratio = {gear}\ncoulomb = 0.1\n" if gear else ""
        (path := tmp_path_factory.mktemp("slider") / "slider.toml").write_text(text, encoding="utf-8")
        return tq.load(path)

    return make
