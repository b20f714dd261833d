import pytest

import torqline as tq
from torqline._model.drives import Drive
from torqline._model.geometry import Inertia, matrix3
from torqline._model.model import Joint, Link, Model
from torqline._robot.robot import Robot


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
def slider():
    """Makes a 2 kg block on a level rail along x. Options go to its joint."""

    def make(gear=None, **options):
        block = Link("block", Inertia(2.0, about_com=matrix3([[1, 0, 0], [0, 1, 0], [0, 0, 1]])))
        rail = Joint("rail", "prismatic", "ground", "block", axis=(1.0, 0.0, 0.0), **options)
        drives = (Drive("motor", (("rail", gear),), coulomb=0.1),) if gear else ()
        return Robot(Model("slider", (Link("ground"), block), (rail,), drives=drives))

    return make
