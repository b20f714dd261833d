"""The shapes that the viewer reads, against sizes worked out by hand and against MuJoCo's own placements."""

import pickle
import re

import numpy as np
import pytest
from support.diagnostics import has

trimesh = pytest.importorskip("trimesh")

import torqline as tq  # noqa: E402
from torqline._formats.robots.toml_writer import write_model  # noqa: E402
from torqline._jobs.viewing.shapes import shapes_of  # noqa: E402
from torqline._robot.robot import model_of  # noqa: E402

URDF = """<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <material name="red"><color rgba="1 0 0 1"/></material>
  <link name="base"/>
  <link name="rod">{}<inertial><mass value="1"/>
    <inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/></inertial></link>
  <joint name="j" type="continuous"><parent link="base"/><child link="rod"/></joint>
</robot>"""


def visual(geometry, more="", tag="visual"):
    return f"<{tag}>{more}<geometry>{geometry}</geometry></{tag}>"


def read(path, text, *warning):
    """The shapes. There is no warning but the one given, as a code and names that it holds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    shapes, warnings = shapes_of(model_of(tq.load(path)))
    assert len(warnings) == bool(warning) and (not warning or has(warnings, *warning)), warnings
    return shapes


def extent(shape):
    return np.ptp(shape.vertices, axis=0)


@pytest.fixture
def package(tmp_path):
    (tmp_path / "parts/meshes").mkdir(parents=True)
    trimesh.creation.box([1, 2, 3]).export(tmp_path / "parts/meshes/a box.stl")
    return tmp_path / "parts"


@pytest.mark.parametrize(
    ("geometry", "size"),
    [
        ('<box size="1 2 3"/>', [2, 1, 3]),
        ('<cylinder radius="1" length="5"/>', [2, 2, 5]),
        ('<capsule radius="1" length="5"/>', [2, 2, 7]),
        ('<sphere radius="2"/>', [4, 4, 4]),
        ('<mesh filename="meshes/a box.stl" scale="2 -1 1"/>', [2, 2, 3]),
        ('<mesh filename="package://parts/meshes/a box.stl"/>', [2, 1, 3]),
        ('<mesh filename="package://renamed/meshes/a%20box.stl"/>', [2, 1, 3]),
    ],
)
def test_a_visual_is_sized_placed_and_coloured(geometry, size, package):
    more = f'<origin xyz="1 0 0" rpy="0 0 {np.pi / 2}"/><material name="red"/>'
    (shape,) = read(package / "urdf/r.urdf", URDF.format(visual(geometry, more)))
    assert (shape.link, shape.colour) == ("rod", (1, 0, 0))
    assert extent(shape) == pytest.approx(size, rel=0.02)
    assert shape.vertices.min(axis=0) + extent(shape) / 2 == pytest.approx([1, 0, 0], abs=0.02)


def test_a_toml_file_shows_the_meshes_of_the_xacro_that_it_extends(package, tmp_path):
    mesh = '<mesh filename="file://$(find kit)/meshes/a box.stl" scale="$(arg k) 1 1"/>'
    (tmp_path / "r.urdf.xacro").write_text(URDF.format(visual(mesh)), encoding="utf-8")
    text = 'format = 1\nextends = "r.urdf.xacro"\narguments = {k = 5}\npackages = {kit = "parts"}'
    assert extent(read(tmp_path / "r.toml", text)[0]) == pytest.approx([5, 2, 3])


def test_a_written_or_pickled_robot_keeps_its_shapes(package, tmp_path, monkeypatch):
    mesh = '<mesh filename="package://kit/meshes/a box.stl" scale="$(arg k) 1 1"/>'
    (tmp_path / "r.xacro").write_text(URDF.format(visual(mesh)), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    robot = tq.load("r.xacro", packages={"kit": "parts"}, arguments={"k": 5}).with_payload("rod", 1.0)
    monkeypatch.chdir(package)
    write_model(model_of(robot), "copy.toml")
    assert str(tmp_path) not in (package / "copy.toml").read_text(encoding="utf-8")
    for copy in (tq.load("copy.toml"), pickle.loads(pickle.dumps(robot))):
        assert extent(shapes_of(model_of(copy))[0][0]) == pytest.approx([5, 2, 3])

    (tmp_path / "r.xacro").unlink()
    assert has(shapes_of(model_of(tq.load("copy.toml")))[1], "missing-shapes", "r.xacro")


def test_every_missing_mesh_is_named_in_full(package):
    folder, names = f"package://kit/{'deep/' * 20}meshes", [f"link_{k}.stl" for k in range(30)]
    text = URDF.format("".join(visual(f'<mesh filename="{folder}/{x}"/>') for x in names))
    assert not read(package / "r.urdf", text, "missing-mesh", folder, "'kit'", *names)


def test_collada_keeps_its_unit(package):
    pytest.importorskip("collada")
    text = trimesh.creation.box([100, 200, 300]).export(file_type="dae").decode()
    (package / "mm.dae").write_text(
        text.replace("</asset>", '<unit name="mm" meter="0.001"/></asset>'), "utf-8"
    )
    (shape,) = read(package / "r.urdf", URDF.format(visual('<mesh filename="mm.dae"/>')))
    assert extent(shape) == pytest.approx([0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    ("geometry", "code"),
    [
        ('<mesh filename="package://nowhere/x.stl"/>', "missing-mesh"),
        ('<mesh filename="meshes"/>', "missing-mesh"),
        ("<mesh/>", "missing-mesh"),
        ('<mesh filename="ftp://"/>', "unreadable-mesh"),
        ('<mesh filename="r.urdf"/>', "unreadable-mesh"),
        ('<mesh filename="broken.dae"/>', "unreadable-mesh"),
        ('<mesh filename="broken.stl"/>', "unreadable-mesh"),
        ('<box size="1 nan 3"/>', "unreadable-mesh"),
        ("<cone/>", "unreadable-mesh"),
    ],
)
def test_a_bad_visual_is_named_and_the_collision_shape_stands_in(geometry, code, package):
    for name in ("broken.dae", "broken.stl"):
        (package / name).write_bytes(b"no mesh")
    text = URDF.format(visual(geometry) + visual('<box size="7 7 7"/>', tag="collision"))
    shapes = read(package / "r.urdf", text, code, *re.findall(r'filename="(.*?)"', geometry))
    assert [extent(shape)[0] for shape in shapes] == [7]


@pytest.mark.parametrize("other", ["meshes/a box.stl", "lost.stl"])
def test_mjcf_shapes_lie_where_the_file_puts_them(other, package):
    pytest.importorskip("mujoco")
    text = f"""<mujoco><asset><mesh name="m" file="meshes/a box.stl" scale=".1 .1 .1"/>
      <mesh name="other" file="{other}"/></asset>
      <worldbody><geom type="plane" size="1 1 1" contype="0" conaffinity="0"/>
      <body name="b" pos="0 0 1"><joint pos="0.5 0 0"/>
        <inertial pos="0 0 0" mass="1" diaginertia=".1 .1 .1"/>
        <geom type="mesh" mesh="m" pos="1 0 0" euler="0 0 90"/>
        <geom type="capsule" fromto="0 0 0 0 2 0" size="0.1"/>
        <geom type="mesh" mesh="other" group="3"/>
      </body></worldbody></mujoco>"""
    box, capsule = read(package / "r.xml", text, *["missing-mesh", other] * (other == "lost.stl"))
    pose = tq.load(package / "r.xml").pose([0], box.link)
    assert box.vertices.mean(axis=0) + pose[:3, 3] == pytest.approx([1, 0, 1], abs=1e-6)
    assert extent(box) == pytest.approx([0.2, 0.1, 0.3], abs=1e-6)
    assert extent(capsule) == pytest.approx([0.2, 2.2, 0.2], rel=0.02)


def test_an_sdf_files_shapes_and_those_of_its_includes(package, tmp_path):
    def link(name, *visuals):
        inertial = (
            "<inertial><mass>1</mass><inertia><ixx>.1</ixx><iyy>.1</iyy><izz>.1</izz></inertia></inertial>"
        )
        return f'<link name="{name}">{inertial}{"".join(visuals)}</link>'

    mesh = visual("<mesh><uri>meshes/a box.stl</uri><scale>2 1 1</scale></mesh>")
    (package / "model.sdf").write_text(
        f'<sdf version="1.9"><model name="p">{link("tip", mesh)}</model></sdf>'
    )
    red = '<pose relative_to="j"/><material><diffuse>1 0 0 1</diffuse></material>'
    visuals = (
        visual("<cone><radius>0.5</radius><length>2</length></cone>", red),
        visual("<ellipsoid><radii>1 2 3</radii></ellipsoid>"),
        visual("<box/>", "<pose>1 2</pose>"),
    )
    text = f"""<sdf version="1.9"><model name="m">{link("rod", *visuals)}<include><uri>model://parts</uri></include>
      <joint name="j" type="revolute"><parent>p</parent><child>rod</child><pose>0 0 5 0 0 0</pose></joint>
      </model></sdf>"""
    cone, ellipsoid, box = read(tmp_path / "a.sdf", text, "unreadable-mesh", "<box>")
    assert (cone.link, cone.colour, box.link) == ("rod", (1, 0, 0), "tip")
    assert (cone.vertices[:, 2].min(), cone.vertices[:, 2].max()) == pytest.approx((4, 6))
    assert extent(ellipsoid) == pytest.approx([2, 4, 6], rel=0.02) and extent(box) == pytest.approx([2, 2, 3])
