import pytest


@pytest.fixture(scope="session")
def clean(cases):
    """The text of a sound two-joint URDF."""
    return (cases / "robots/clean.urdf").read_text()
