import gc
import os
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest

from torqline._backends import fingerprint


def _listed(name, items):
    """Those that a line of this file matches."""
    lines = (Path(__file__).parent / name).read_text(encoding="utf-8").splitlines()
    patterns = ["tests/" + x.replace("[", "[[]") for x in lines if x and not x.startswith("#")]
    return [item for item in items if any(fnmatchcase(item.nodeid, pattern) for pattern in patterns)]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in _listed("slow.txt", items):
        item.add_marker("slow")
    if np.__version__.startswith("1."):
        for item in _listed("needs_newer_peers.txt", items):
            item.add_marker(pytest.mark.skip(reason="needs a release of its peer that needs NumPy 2"))
    gc.freeze()  # or each full collection would walk all the peers' modules


def pytest_configure(config):
    """One cache for the run, its workers and their subprocesses, unless TORQLINE_CACHE names one to share."""
    if not os.environ.get("TORQLINE_CACHE"):
        folder = tempfile.TemporaryDirectory(prefix="torqline-tests-", ignore_cleanup_errors=True)
        os.environ["TORQLINE_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.fixture
def monkeypatch(monkeypatch):
    """Patched code is not the source that the cache's keys stand for. So there, only equal IR shares its code."""
    monkeypatch.setattr(fingerprint, "source_digest", lambda: None)
    return monkeypatch


@pytest.fixture(scope="session")
def cases():
    """Small robot files and logs, with their expected results."""
    return Path(__file__).parent / "cases"


@pytest.fixture(scope="session")
def measured():
    """The folder of measured logs (tx40/, double_pendulum/), which are not ours to ship."""
    folder = os.environ.get("TORQLINE_TEST_DATA")
    if not folder:
        pytest.skip("set TORQLINE_TEST_DATA to the folder of measured logs")
    return Path(folder)
