"""ROS messages: bags written by rosbags, echoed text, and YAML."""

import json
import sys

import numpy as np
import pytest
import yaml
from support.diagnostics import has, refused
from support.logs import (
    JOINTS,
    A,
    Q,
    T,
    V,
    arm,
    assert_known,
    read,
    read_noted,
    small_blocks,
    state,
    write,
    write_bag,
)

START = 1_700_000_000_000_000_001
STAMPS = [START + 10**7 * i for i in range(len(T))]
STORAGES = ["ros1", "sqlite3", "mcap"]


@pytest.fixture(autouse=True)
def blocks(monkeypatch):
    small_blocks(monkeypatch, 10**6, 70)


def torques(t):
    return arm().inverse_dynamics(*state(t))


def whole(topic="/joint_states", sign=1):
    return [(topic, stamp + 500, stamp, JOINTS, sign * q, [], []) for stamp, q in zip(STAMPS, Q, strict=True)]


@pytest.mark.parametrize("storage", STORAGES)
def test_shuffled_names_and_late_delivery(tmp_path, storage):
    rng, sent = np.random.default_rng(1), []
    for stamp, q, v, tau in zip(STAMPS, Q, V, torques(T), strict=True):
        order = rng.permutation(3)
        arrays = [np.append(x, 0.04)[order] for x in (q, v, tau)]
        names = np.array([*JOINTS, "finger"])[order].tolist()
        sent.append(("/joint_states", stamp + int(rng.integers(4 * 10**7)), stamp, names, *arrays))
    motion, notes = read_noted(write_bag(tmp_path / "run", storage, sent))
    assert_known(motion)
    assert has(notes, "late-messages")
    np.testing.assert_allclose(arm().inverse_dynamics(motion.q, motion.v, motion.a), motion.tau, atol=1e-4)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("second_topic", ["/joint_states", "/hand"])
def test_publishers_with_their_own_joints_and_clocks(tmp_path, storage, second_topic):
    sent = []
    for i in range(300):
        q, v, _ = state([i / 100])
        sent.append(
            ("/joint_states", START + i * 10**7, START + i * 10**7, ["shoulder"], q[0, :1], v[0, :1], [])
        )
    for i in range(150):
        ns = i * 2 * 10**7 + 3 * 10**6
        sent.append(
            (second_topic, START + ns, START + ns, ["elbow"], state([ns / 1e9])[0][0, 1:], [np.nan], [np.nan])
        )
        sent.append(("/joint_states", START + ns, 0, ["finger"], [0.0], [], []))
    motion, notes = read_noted(write_bag(tmp_path / "run", storage, sent))
    assert len(motion) == 448 and motion.tau is None and not motion.gaps
    assert has(notes, "too-few-samples", "2 rows")
    np.testing.assert_allclose(
        arm().inverse_dynamics(motion.q, motion.v, motion.a), torques(motion.t), atol=1e-3
    )


def test_partial_messages_with_one_stamp_make_one_row(tmp_path):
    sent = [
        ("/js", t, t, [name], [q[i]], [], [])
        for t, q in zip(STAMPS, Q, strict=True)
        for i, name in enumerate(JOINTS)
    ]
    assert_known(read(write_bag(tmp_path / "run", "mcap", sent)))


@pytest.mark.parametrize(
    ("storage", "pattern"), [("sqlite3", "*.db3"), ("mcap", "*.mcap"), ("mcap", "*.yaml")]
)
def test_any_file_of_a_ros2_bag(tmp_path, storage, pattern):
    (path,) = write_bag(tmp_path / "run", storage, whole()).glob(pattern)
    assert_known(read(path))
    if path.suffix != ".yaml":
        assert_known(read(path.rename(tmp_path / "renamed")))


def test_unstamped_messages_go_by_their_arrival(tmp_path):
    sent = [(topic, received, 0, *rest) for topic, received, _, *rest in whole()]
    assert_known(read(write_bag(tmp_path / "run.bag", "ros1", sent)))


def test_topics_and_names_are_asked_for(tmp_path):
    path = write_bag(tmp_path / "two", "mcap", whole("/commands", -1) + whole())
    with refused("ambiguous", "topic="):
        read(path)
    with refused("unknown-name", "'/joint_states'"):
        read(path, topic="/joint_state")
    assert_known(read(path, topic="joint_states"))
    with refused("no-rows", "/chatter"):
        read(write_bag(tmp_path / "none", "mcap", []))
    path = write_bag(tmp_path / "other", "mcap", [(*x[:3], ("shoulder", "a2"), *x[4:]) for x in whole()])
    with refused("missing-column", "'elbow'", "'a2'", "columns="):
        read(path)
    assert_known(read(path, columns={"elbow": "a2"}))


def test_a_restarted_clock_is_not_sorted_in(tmp_path):
    earlier = [(topic, received + 10**10, stamp - 10**10, *rest) for topic, received, stamp, *rest in whole()]
    with refused("time-goes-back", "message 102"):
        read(write_bag(tmp_path / "run", "sqlite3", whole() + earlier))


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    path = write_bag(tmp_path / "run", "mcap", whole())
    monkeypatch.setitem(sys.modules, "rosbags.typesys", None)
    with refused("missing-extra", "[ros]"):
        read(path)


def joined(*cells):
    return ",".join(map(str, cells))


def test_ros2_echo_with_an_empty_list_in_the_middle(tmp_path):
    rows = [
        joined(*divmod(t, 10**9), "base", *JOINTS, *q, "", *v) for t, q, v in zip(STAMPS, Q, V, strict=True)
    ]
    rows.insert(5, joined(*divmod(STAMPS[4] + 9, 10**9), "", "finger", 0.1, "", ""))
    motion, notes = read_noted(write(tmp_path, ["WARNING: topic does not appear yet", *rows, rows[-1][:40]]))
    assert_known(motion)
    np.testing.assert_array_equal(motion.tau, V)
    assert has(notes, "cut-short", "line 104")
    with refused("bad-row", "line 4"):
        read(write(tmp_path, [*rows[:3], rows[3] + ",1.0", *rows[4:]]))


def test_messages_in_degrees_have_their_rates_converted_and_not_their_efforts(tmp_path):
    rows = zip(STAMPS, np.degrees(Q), np.degrees(V), A, strict=True)
    text = [joined(*divmod(t, 10**9), "base", *JOINTS, *q, *v, *tau) for t, q, v, tau in rows]
    motion = read(write(tmp_path, text), degrees=True)
    assert_known(motion)
    np.testing.assert_array_equal(motion.tau, A)


def test_rostopic_tells_a_second_list_by_the_heading(tmp_path):
    fields = [
        "header.seq",
        "header.stamp",
        "header.frame_id",
        *(f"{x}{i}" for x in ("name", "position", "effort") for i in "01"),
    ]
    rows = [
        joined(t + 77 * i, i, t, "", *JOINTS, *q, *v)
        for i, (t, q, v) in enumerate(zip(STAMPS, Q, V, strict=True))
    ]
    rows.insert(5, joined(STAMPS[4], 0, STAMPS[4], "", "finger", 0.1))
    motion = read(write(tmp_path, [joined("%time", *(f"field.{x}" for x in fields)), *rows]))
    assert_known(motion)
    np.testing.assert_array_equal(motion.tau, V)


def echo_rows(ros, lists):
    starts = [(t, i, t, "") if ros == 1 else (*divmod(t, 10**9), "base") for i, t in enumerate(STAMPS)]
    rows = [
        [*start, *JOINTS, *row, *[""] * (ros == 2 and len(lists) < 3)]
        for start, row in zip(starts, np.hstack(lists), strict=True)
    ]
    fields = [f"{x}{i}" for x in ("name", "position", "velocity", "effort")[: 1 + len(lists)] for i in "01"]
    header = ["%time", *(f"field.{x}" for x in ("header.seq", "header.stamp", "header.frame_id", *fields))]
    return [header] * (ros == 1), rows, len(starts[0]) + len(JOINTS)


@pytest.mark.parametrize("ros", [1, 2])
@pytest.mark.parametrize("lists", [(Q, V), (Q, V, A)], ids=["two lists", "three lists"])
@pytest.mark.parametrize("row", [0, 40])
def test_text_in_an_echoed_position_never_shifts_the_columns(tmp_path, ros, lists, row):
    header, rows, first = echo_rows(ros, lists)
    rows[row][first] = "n/a"
    motion, notes = read_noted(write(tmp_path, [joined(*x) for x in header + rows]))
    assert_known(motion, T[row == 0 :])
    assert has(notes, "empty-cells")
    rows[row][first] = "oops"
    with refused("bad-row", f"line {row + 1 + len(header)} "):
        read(write(tmp_path, [joined(*x) for x in header + rows]))


@pytest.mark.parametrize("cell", [0, 2])
def test_an_empty_first_value_is_not_taken_for_an_empty_list(tmp_path, cell):
    _, rows, first = echo_rows(2, (Q, V))
    rows[40][first + cell] = ""
    with refused("bad-row", "line 41 "):
        read(write(tmp_path, [joined(*x) for x in rows]))


def test_a_span_of_a_plan_has_the_spline_between_its_points(tmp_path):
    motion = read(write(tmp_path, yaml.safe_dump(plan(rows=slice(None, None, 10)))), span=(0.42, 0.48))
    assert len(motion) > 20
    assert_known(motion, motion.t)


def test_joint_states_echoed_as_yaml(tmp_path):
    documents = [
        {
            "header": {"stamp": {"sec": t // 10**9, "nanosec": t % 10**9}},
            "name": list(JOINTS),
            "position": q,
            "velocity": [],
        }
        for t, q in zip(STAMPS, Q.tolist(), strict=True)
    ]
    assert_known(read(write(tmp_path, yaml.safe_dump_all(documents) + "---\n")))


def plan(keys=("sec", "nanosec"), rows=slice(None)):
    return {
        "joint_names": list(JOINTS[::-1]),
        "points": [
            {
                "positions": q,
                "velocities": v,
                "accelerations": a,
                "effort": [],
                "time_from_start": dict(zip(keys, divmod(round(t * 1e9), 10**9), strict=True)) if keys else t,
            }
            for t, q, v, a in zip(T[rows].tolist(), *(x[rows, ::-1].tolist() for x in (Q, V, A)), strict=True)
        ],
    }


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump(plan()),
        yaml.safe_dump(plan(("secs", "nsecs")), default_flow_style=None) + "---\n",
        yaml.safe_dump(
            {"trajectory": [{"joint_trajectory": plan(None), "multi_dof": {"joint_names": [], "points": []}}]}
        ),
        json.dumps(dict(reversed(plan().items()))),
    ],
    ids=["ros2", "ros1", "moveit", "json"],
)
def test_joint_trajectory(tmp_path, text):
    assert_known(read(write(tmp_path, text, "plan")), tolerance=0)


def test_a_long_step_in_a_plan_is_no_gap(tmp_path):
    rows = [*range(20), *range(80, 101)]
    assert read(write(tmp_path, yaml.safe_dump(plan(rows=rows)))).gaps == ()


@pytest.mark.parametrize(
    ("point", "words"),
    [
        ("{positions: [1], time_from_start: 0}", ["line 3", "position"]),
        ("{positions: [1, x], time_from_start: 0}", ["line 3", "'positions'"]),
        ("{positions: [1, 2], velocity: [0, 0], time_from_start: 0}", ["'velocity'"]),
        ("{positions: [1, 2]}", ["time_from_start"]),
        ("{positions: [1, 2", ["YAML"]),
        ("[" * 10_000, ["line 3"]),
    ],
    ids=lambda x: x[:25] if isinstance(x, str) else None,
)
def test_broken_plans(tmp_path, point, words):
    with refused("bad-row", *words):
        read(write(tmp_path, f"joint_names: [shoulder, elbow]\npoints:\n- {point}\n"))


def echoed():
    messages = [
        {"header": {"stamp": {"sec": t // 10**9, "nanosec": t % 10**9}}, "name": list(JOINTS), "position": q}
        | {"velocity": v, "effort": v}
        for t, q, v in zip(STAMPS, Q.tolist(), V.tolist(), strict=True)
    ]
    return [yaml.safe_dump(message, sort_keys=False) + "---\n" for message in messages]


def test_notices_of_lost_messages(tmp_path):
    lost, texts = "A message was lost!!!\n\ttotal count change:1\n\ttotal count: 1---\n", echoed()
    motion, notes = read_noted(write(tmp_path, "".join([lost, *texts[:9], lost, *texts[9:], "^C"])))
    assert_known(motion)
    assert has(notes, "lost-messages", "2 notices")
    texts[20] = texts[20].replace("position:", "position: [")
    with refused("bad-row", f"line {3 + 20 * texts[0].count(chr(10)) + 9}:"):
        read(write(tmp_path, "".join([lost, *texts])))


def test_a_last_message_that_is_cut_anywhere_is_left_out(tmp_path):
    *whole, last = echoed()[:8]
    for end in range(1, len(last) - len("\n---"), 3):
        motion, notes = read_noted(write(tmp_path, "".join(whole) + last[:end]))
        np.testing.assert_array_equal(motion.tau, V[:7])
        assert notes


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_one_file_of_a_split_bag_gives_the_whole_bag(tmp_path, storage):
    bag, later = (
        write_bag(tmp_path / f"run_{i}", storage, x) for i, x in enumerate((whole()[:50], whole()[50:]))
    )
    indexes = [yaml.safe_load((x / "metadata.yaml").read_text()) for x in (bag, later)]
    first, second = (x["rosbag2_bagfile_information"] for x in indexes)
    (name,) = second["relative_file_paths"]
    (later / name).rename(bag / name)
    first["relative_file_paths"].append(name)
    first["files"] += second["files"]
    first["duration"] = second["duration"]
    (bag / "metadata.yaml").write_text(yaml.safe_dump(indexes[0]))
    assert_known(read(bag / name))
    (bag / "metadata.yaml").unlink()
    assert has(read_noted(bag / name)[1], "partial-bag")


@pytest.mark.parametrize("compression", ["MESSAGE", "FILE"])
def test_one_file_of_a_compressed_bag(tmp_path, compression):
    (path,) = write_bag(tmp_path / "run", "sqlite3", whole(), compression).glob("*.db3*")
    assert_known(read(path))
    with refused("unreadable-file", "metadata.yaml"):
        read(path.rename(tmp_path / path.name))
