import pytest

import torqline as tq


@pytest.fixture
def two_link_with(tmp_path):
    """Loads the two-link arm, with more lines of a robot file."""

    def load(settings, **options):
        path = tmp_path / "extended.toml"
        path.write_text(f'format = 1\nextends = "two-link"\n{settings}', encoding="utf-8")
        return tq.load(path, **options)

    return load


@pytest.fixture
def hub(two_link):
    """The line that gives the arm's base a mass, so that it can float."""
    return f"links.{two_link.frame_names[0]} = {{ mass = 5, com = [0, 0, 0], inertia = [1, 1, 1] }}\n"
