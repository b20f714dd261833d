"""Tables, thinned series, plots and the page."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from torqline import TorqlineError
from torqline._report import plots
from torqline._report.outline import Outline
from torqline._report.page import Page
from torqline._report.tables import Mark, Table, life_text, number_text, share_cell

AWKWARD = '<b>arm</b> & "$x_{1$" {{ 1 + 1 }}'


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def small_plot(name):
    t = np.linspace(0, 1, 5)
    return plots.joint_plot([name], {name: (t, t[:, None])}, units="N·m", title=name, limits=[1.0])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.0, "0"),
        (9.99996, "10.00"),
        (-1234.56, "-1,235"),
        (3e-7, "3.000e-07"),
        (12345, "12,345"),
        (123456.7, "123,500"),
        (254_896_745.0, "2.549e+08"),
        (None, "-"),
    ],
)
def test_numbers_get_four_figures(value, text):
    assert number_text(value) == text


def test_a_life_gets_two_figures_and_no_more_than_a_machine_lasts():
    assert [life_text(x) for x in (7542.3, 84.4, 254_896_745.0, None)] == ["7,500", "84", ">100,000", "-"]


def test_a_share_just_over_its_limit_does_not_read_as_within():
    assert share_cell(1.0) == Mark("100%", "warn")
    assert share_cell(1.001) == Mark(">100%", "fail")


@pytest.mark.parametrize("chunk", [777, 100_000])
def test_an_outline_is_short_and_keeps_every_spike(chunk):
    t = np.arange(100_000.0)
    y = np.random.default_rng(0).uniform(-1, 1, (len(t), 2))
    spikes = np.arange(123, len(t), 5_000)
    y[spikes, 0], y[spikes + 7, 1] = 9.0, -9.0
    outline = Outline(2)
    for start in range(0, len(t), chunk):
        outline.add(t[start : start + chunk], y[start : start + chunk])
    assert len(outline.x) < 5_000
    assert (np.diff(outline.x, axis=0) >= 0).all()
    assert set(outline.x[outline.y[:, 0] == 9, 0]) == set(spikes)
    assert set(outline.x[outline.y[:, 1] == -9, 1]) == set(spikes + 7)


def test_no_line_crosses_a_gap():
    outline = Outline.of(np.array([0.0, 1, 5, 6]), np.ones((4, 1)), gaps=[2])
    np.testing.assert_array_equal(outline.column(0)[0], [0, 1, np.nan, 5, 6])


def test_of_very_many_joints_the_largest_are_drawn(monkeypatch):
    monkeypatch.setattr(plots, "MAX_PANELS", 2)
    figure = plots.joint_plot("abc", {"": (np.arange(2.0), np.array([[3.0, 1, -5]] * 2))}, units="N")
    assert [panel.get_title(loc="left") for panel in figure.axes] == ["a", "c"]
    assert "2 of 3" in figure.get_suptitle()


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_the_name_chooses_the_format(tmp_path, name, start):
    plots.save(small_plot(AWKWARD), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(TorqlineError, match=r"a\.doc.*\.png"):
        plots.save(small_plot("a"), tmp_path / "a.doc")


@pytest.fixture(scope="module")
def html():
    table = Table(AWKWARD, [AWKWARD, "value"], [[AWKWARD, 1.5], [Mark(AWKWARD, "fail"), None]], AWKWARD)
    return Page(
        title=AWKWARD,
        verdict=AWKWARD,
        findings=[AWKWARD],
        warnings=[AWKWARD],
        plots={AWKWARD: small_plot(AWKWARD)},
        tables=[table],
        inputs={AWKWARD: AWKWARD},
        assumptions=[AWKWARD],
    ).html()


def test_users_text_stays_text(html):
    page = Parsed(html)
    assert "b" not in dict(page.tags)
    assert page.text.count(AWKWARD) == 14
    image = ElementTree.fromstring(base64.b64decode(dict(page.tags)["img"]["src"].partition(",")[2]))
    assert AWKWARD in "".join(image.itertext())


def test_the_page_needs_no_other_file(html):
    tags = Parsed(html).tags
    assert not {"script", "link", "a"} & set(dict(tags))
    assert all(attributes["src"].startswith("data:") for _, attributes in tags if "src" in attributes)
    assert not re.search(r"url\(|@import", html)


def test_the_verdict_comes_first(html):
    places = [html.index(mark) for mark in ('id="verdict"', "<figure", "<table", ">Inputs<", ">Assumptions<")]
    assert places == sorted(places)
