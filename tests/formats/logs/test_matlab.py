"""MAT-files and HDF5."""

import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from support.diagnostics import refused
from support.logs import JOINTS, Q, T, V, assert_known, read, read_noted

import torqline as tq

VARIABLES = {
    "plain": {"t": T[:, None], "q": Q, "qd": V, "Ts": 0.01},
    "rows": {"times": T[None], "q": Q.T},
    "struct": {"log": {"t": T[:, None], "q": Q, "note": "Monday"}, "gain": 3.0},
    "names": {"tout": T[:, None], "q": Q[:, ::-1], "jointNames": np.array(JOINTS[::-1], object)},
    "simulink": {"q": {"time": T[:, None], "signals": {"values": Q}}},
    "imported": {
        "data": np.c_[Q[:, 1], T, Q[:, 0]],
        "colheaders": np.array(["elbow", "t", "shoulder"], object),
    },
}


def save_7_3(path, variables):
    def store(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for field in value.items():
                store(item, *field)
        elif isinstance(value, str):
            item, kind = group.create_dataset(name, data=np.uint16([[ord(x)] for x in value])), "char"
        elif np.asarray(value).dtype == object:
            cells = [[store(file.require_group("#refs#"), x, x).ref] for x in value]
            item, kind = group.create_dataset(name, data=cells, dtype=h5py.ref_dtype), "cell"
        else:
            item, kind = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for variable in variables.items():
            store(file, *variable)
    with open(path, "r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file")


@pytest.mark.parametrize("save", [scipy.io.savemat, save_7_3])
@pytest.mark.parametrize("variables", VARIABLES.values(), ids=VARIABLES)
def test_mat_files(tmp_path, save, variables):
    save(tmp_path / "log.mat", variables)
    assert_known(read(tmp_path / "log.mat"))


def test_version_4(tmp_path):
    scipy.io.savemat(tmp_path / "log.mat", VARIABLES["plain"], format="4")
    assert_known(read(tmp_path / "log.mat"))


@pytest.mark.parametrize("name", ["testhdf5_7.4_GLNX86.mat", "testdouble_7.4_GLNX86.mat"])
def test_files_that_matlab_wrote(name):
    path = Path(scipy.io.__file__).parent / "matlab/tests/data" / name
    motion, _ = read_noted(
        path, tq.load("two-link", joints=["joint1"]), columns={"position": "1"}, rate=100, degrees=True
    )
    np.testing.assert_allclose(np.degrees(motion.q[:, 0]), np.arange(9) * np.pi / 4)


def test_hdf5_and_its_missing_extra(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "episode", "w") as file:
        file.update({"observations/qpos": Q[:, ::-1], "action": Q + 1, "joint_names": JOINTS[::-1]})
    assert_known(read(tmp_path / "episode", rate=100))
    monkeypatch.setitem(sys.modules, "h5py", None)
    with refused("missing-extra", "[hdf5]"):
        read(tmp_path / "episode")
