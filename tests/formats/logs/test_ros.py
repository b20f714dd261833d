"""ROS messages: bags written by rosbags, echoed text, and YAML."""

import json
import sys

import numpy as np
import pytest
import yaml
from support.logs import JOINTS, A, Q, T, V, arm, assert_known, read, read_warned, state, write, write_bag

import torqline as tq
from torqline._formats.logs import messages

START = 1_700_000_000_000_000_001
STAMPS = [START + 10**7 * i for i in range(len(T))]
STORAGES = ["ros1", "sqlite3", "mcap"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(messages, "BLOCK_MESSAGES", 70)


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
    motion, warned = read_warned(write_bag(tmp_path / "run", storage, sent))
    assert_known(motion)
    assert "came late" in warned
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
    motion, warned = read_warned(write_bag(tmp_path / "run", storage, sent))
    assert len(motion) == 448 and motion.tau is None and not motion.gaps
    assert "left out 2 rows" in warned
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
    with pytest.raises(tq.TorqlineError, match="--topic"):
        read(path)
    with pytest.raises(tq.TorqlineError, match="Did you mean '/joint_states'"):
        read(path, topic="/joint_state")
    assert_known(read(path, topic="joint_states"))
    with pytest.raises(tq.TorqlineError, match=r"no JointState.*/chatter"):
        read(write_bag(tmp_path / "none", "mcap", []))
    path = write_bag(tmp_path / "other", "mcap", [(*x[:3], ("shoulder", "a2"), *x[4:]) for x in whole()])
    with pytest.raises(tq.TorqlineError, match=r"position for 'elbow'.*'a2'.*--column"):
        read(path)
    assert_known(read(path, columns={"elbow": "a2"}))


def test_a_restarted_clock_is_not_sorted_in(tmp_path):
    earlier = [(topic, received + 10**10, stamp - 10**10, *rest) for topic, received, stamp, *rest in whole()]
    with pytest.raises(tq.TorqlineError, match="message 102: time goes back"):
        read(write_bag(tmp_path / "run", "sqlite3", whole() + earlier))


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    path = write_bag(tmp_path / "run", "mcap", whole())
    monkeypatch.setitem(sys.modules, "rosbags.typesys", None)
    with pytest.raises(tq.TorqlineError, match=r"pip install .*\[ros\]"):
        read(path)


def joined(*cells):
    return ",".join(map(str, cells))


def test_ros2_echo_with_an_empty_list_in_the_middle(tmp_path):
    rows = [
        joined(*divmod(t, 10**9), "base", *JOINTS, *q, "", *v) for t, q, v in zip(STAMPS, Q, V, strict=True)
    ]
    rows.insert(5, joined(*divmod(STAMPS[4] + 9, 10**9), "", "finger", 0.1, "", ""))
    motion, warned = read_warned(
        write(tmp_path, ["WARNING: topic does not appear yet", *rows, rows[-1][:40]])
    )
    assert_known(motion)
    np.testing.assert_array_equal(motion.tau, V)
    assert "line 104, is cut short" in warned
    with pytest.raises(tq.TorqlineError, match="line 4 is not a JointState"):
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
    ("point", "message"),
    [
        ("{positions: [1], time_from_start: 0}", "line 3: 2 joints are named, but the position list has 1"),
        ("{positions: [1, x], time_from_start: 0}", "line 3: 'positions' must be a list of numbers"),
        ("{positions: [1, 2], velocity: [0, 0], time_from_start: 0}", "no key 'velocity'"),
        ("{positions: [1, 2]}", "time_from_start"),
        ("{positions: [1, 2", "broken YAML"),
        ("[" * 10_000, "nest"),
    ],
    ids=lambda x: x[:25],
)
def test_broken_plans(tmp_path, point, message):
    with pytest.raises(tq.TorqlineError, match=message):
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
    motion, warned = read_warned(write(tmp_path, "".join([lost, *texts[:9], lost, *texts[9:], "^C"])))
    assert_known(motion)
    assert "2 notices of lost messages" in warned
    texts[20] = texts[20].replace("position:", "position: [")
    with pytest.raises(tq.TorqlineError, match=f"line {3 + 20 * texts[0].count(chr(10)) + 9}: broken YAML"):
        read(write(tmp_path, "".join([lost, *texts])))


def test_a_last_message_that_is_cut_anywhere_is_left_out(tmp_path):
    *whole, last = echoed()[:8]
    for end in range(1, len(last) - len("\n---"), 3):
        motion, warned = read_warned(write(tmp_path, "".join(whole) + last[:end]))
        np.testing.assert_array_equal(motion.tau, V[:7])
        assert warned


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
    assert "may hold more of this bag" in read_warned(bag / name)[1]


@pytest.mark.parametrize("compression", ["MESSAGE", "FILE"])
def test_one_file_of_a_compressed_bag(tmp_path, compression):
    (path,) = write_bag(tmp_path / "run", "sqlite3", whole(), compression).glob("*.db3*")
    assert_known(read(path))
    with pytest.raises(tq.TorqlineError, match=r"compressed.*metadata\.yaml"):
        read(path.rename(tmp_path / path.name))
