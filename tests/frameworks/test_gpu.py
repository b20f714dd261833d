"""The CUDA kernel. NONE OF THIS HAS RUN ON A GPU: the cases marked "cuda" skip without one, and always have.

In its place, the cases marked "host" run the kernel's IR and all of its launch code on the processor, behind a mock
driver, and ptxas compiles the real PTX for real GPUs. So the PTX, libdevice and NVIDIA's driver have never run.
"""

import re
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from support.c_code import run
from support.diagnostics import refused
from support.frameworks import robot_and_reference, singular_inertias, states
from support.mock_cuda import MockDriver, toolkit_file
from support.robots import example_urdf
from torch.testing import assert_close

import torqline as tq
from torqline._backends import derived
from torqline._backends.call import Call
from torqline._backends.gpu import driver, kernel
from torqline._backends.gpu.code import Access
from torqline._backends.kernel import Kernel
from torqline._backends.torch import autograd, devices
from torqline._robot.function import call_of
from torqline._trace.definition import Definition
from torqline._trace.operations import OPERATIONS, apply

STREAM = 0x7F00_0000_1230
DTYPES = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=["double", "single"])
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ROBOT, _ = robot_and_reference(False)
ARM = ROBOT.to_torch()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return MockDriver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def mock(library, monkeypatch):
    """Tensors on the CPU take the way of those on GPU 1, but a single row goes by value, as plain numbers do."""
    monkeypatch.setattr(driver, "LIBRARY", str(library.path))
    monkeypatch.setattr(kernel, "ptx_of", lambda text, _: text)
    monkeypatch.setattr(autograd, "execute", lambda call, tensors: devices.on_gpu(call, tensors, 1, STREAM))
    library["launches"] = library["next_status"] = library["capturing"] = 0
    driver.device.cache_clear()
    yield library
    driver.device.cache_clear()
    assert library["depth"] == 0, "the caller's context was not put back"


@pytest.fixture(params=["host", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    if request.param == "host":
        request.getfixturevalue("mock")
    return "cpu" if request.param == "host" else "cuda"


def tensors(arrays, device="cpu", dtype=torch.float64):
    return [torch.tensor(x, device=device, dtype=dtype) for x in arrays]


def check(found, expected):
    expected = torch.as_tensor(expected)
    digits = 1e-11 if found.dtype is torch.float64 else 1e-4
    tolerance = digits * max(expected.nan_to_num().abs().max().item(), 1.0)
    assert_close(found.detach().cpu().double(), expected, rtol=0, atol=tolerance, equal_nan=True)


def every_operation():
    def function(_, x):
        found = []
        for name, operation in OPERATIONS.items():
            count = getattr(operation.evaluate, "nin", None) or {"noise": 1, "select": 4}.get(name, 2)
            found.append(apply(name, *x[:count]))
        return [[*found, apply("sin", -x[0], 0.0), apply("cos", x[1], -0.3), apply("sin", -0.7, x[2])]]

    return Call(Kernel(Definition(function, {"x": (4,)}, [(len(OPERATIONS) + 3,)])))


@DTYPES
def test_every_operation_and_its_derivative(device, dtype):
    call, rng = every_operation(), np.random.default_rng(0)
    x = rng.uniform(0.2, 2.0, (200, 4)).astype("f4").astype(float)
    seeds = rng.normal(size=(200, *call.definition.outputs[0]))
    given, weights = tensors([x, seeds], device, dtype)
    (found,) = autograd.apply(call, [given.requires_grad_()])
    check(found, call.run([x]))
    check(torch.autograd.grad(found, given, weights)[0], derived.pulled_back(call, [0]).run([x, seeds])[0])


@DTYPES
@pytest.mark.parametrize("rows", [1, 127, 128, 129, 300])
def test_any_number_of_rows(device, dtype, rows):
    arrays = states(ROBOT, rows)
    check(ARM.inverse_dynamics(*tensors(arrays, device, dtype)), ROBOT.inverse_dynamics(*arrays))


def test_a_floating_robot_forward_and_backward(device):
    robot, _ = robot_and_reference(True)
    arrays = states(robot, 140)
    given = [x.requires_grad_() for x in tensors(arrays, device)]
    cost = tq.compile(
        lambda q, v, tau: robot.forward_dynamics(q, v, tau).sum(), q=robot.nq, v=robot.nv, tau=robot.nv
    )
    found = robot.to_torch().forward_dynamics(*given)
    check(found, robot.forward_dynamics(*arrays))
    expected = cost.gradient("q", "v", "tau")(*arrays)
    for gradient, wanted in zip(torch.autograd.grad(found.sum(), given), expected, strict=True):
        check(gradient, wanted)


def test_arrays_wider_than_a_tile_and_unused_inputs(device):
    function = tq.compile(
        lambda x, idle, y: (x[::-1] * y[0], x[:60] + y[1:], np.zeros(2), y[3]), x=100, idle=2, y=61
    )
    arrays = [np.random.default_rng(n).normal(size=(260, n)) for n in (100, 2, 61)]
    x, idle, y = tensors(arrays, device)
    for given in ((x, idle, y), (x.T.contiguous().T, idle, y)):
        for found, expected in zip(function.to_torch()(*given), function(*arrays), strict=True):
            check(found, expected)


def test_broadcast_and_strided_inputs(device):
    q, v, a = tensors(states(ROBOT, 150), device)
    wide, inertias = torch.cat([q, v, a], 1), torch.tensor(ROBOT.inertial_parameters, device=device)
    for given, options in (
        ((q, v[0], a[:1]), {"inertias": 2 * inertias}),
        ((wide[:, :3], wide[:, ::3], a.T.contiguous().T), {}),
        ((q[:12, None], v[None, :13], wide[7, ::3]), {}),
        ((q[0], v[0], a[0]), {}),
        ((q, v[0].expand(150, 3), a[:, :1].expand(150, 3)), {}),
        ((wide[:9, :3], wide[:9, ::3], a[:9].T.contiguous().T), {}),
    ):
        plain = {name: x.cpu().numpy() for name, x in options.items()}
        expected = ROBOT.inverse_dynamics(*(x.cpu().numpy() for x in given), **plain)
        check(ARM.inverse_dynamics(*given, **options), expected)
    assert ARM.gravity_torque(q[:0]).shape == (0, 3)


def test_a_singular_row_is_nan_in_values_and_gradients(device):
    arrays, inertias = states(ROBOT, 40), np.tile(ROBOT.inertial_parameters, (40, 1, 1))
    expected = ROBOT.forward_dynamics(*arrays)
    inertias[31], expected[31] = singular_inertias(ROBOT), np.nan
    q, v, tau, inertias = tensors([*arrays, inertias], device)
    found = ARM.forward_dynamics(q, v, tau.requires_grad_(), inertias=inertias)
    check(found, expected)
    assert torch.equal(torch.autograd.grad(found.sum(), tau)[0].isnan(), found.isnan())


def test_a_rollout_is_unrolled_up_to_a_limit(device, monkeypatch):
    step = tq.compile(lambda x: x + 0.1 * np.sin(x[::-1]), x=2)
    (x,) = tensors([[[0.3, 1.0], [2.0, -1.0]]], device)
    check(step.rollout(5).to_torch()(x), step.rollout(5)(x.cpu().numpy()))
    monkeypatch.setattr(kernel, "MOST_OPERATIONS", 50)
    for steps in (20, 100_000):
        with refused("too-large"):
            step.rollout(steps).to_torch()(x)


def test_one_launch_each_way_on_the_callers_stream_and_device(mock):
    q, v, a = (x.requires_grad_() for x in tensors(states(ROBOT, 300)))
    ARM.inverse_dynamics(q, v, a).sum().backward()
    ARM.inverse_dynamics(q, v, a).backward(q.detach())
    mock["launches"] = 0
    tau = ARM.inverse_dynamics(q, v, a)
    assert mock["launches"] == 1
    tau.backward(tau.detach())
    assert (mock["launches"], mock["last_stream"], mock["last_device"]) == (2, STREAM, 1)


def test_the_stream_is_that_of_the_tensors_device(monkeypatch):
    streams = {torch.device("cuda", 3): SimpleNamespace(cuda_stream=STREAM)}
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)
    monkeypatch.setattr(devices, "on_gpu", lambda call, tensors, *place: place)
    assert devices.execute(None, [SimpleNamespace(is_cpu=False, device=torch.device("cuda", 3))]) == (
        3,
        STREAM,
    )
    with refused("bad-device", "mps"):
        devices.execute(None, [SimpleNamespace(is_cpu=False, device=torch.device("mps"))])


@pytest.mark.parametrize("order", ["C", "F"])
def test_each_warp_touches_neighbouring_addresses_and_none_outside(mock, order):
    given = [torch.from_numpy(np.array(x, "f4", order=order)) for x in states(ROBOT, 300)]
    ARM.inverse_dynamics(*given)
    arrays = [*given, ARM.inverse_dynamics(*given)]
    block, thread, turn, address = mock.touches().T
    assert set(address) == {x.data_ptr() + 4 * i for x in arrays for i in range(x.numel())}
    order = np.lexsort((thread, turn, block))
    assert np.isin(np.diff(address[order].reshape(-1, 32)), 4).all()


@DTYPES
@pytest.mark.parametrize(
    "fault", [("fadd", "fsub"), ("call void @llvm.nvvm.barrier0()", "")], ids=["sum", "race"]
)
def test_a_kernel_that_differs_from_the_cpu_is_refused_for_good(mock, monkeypatch, dtype, fault):
    monkeypatch.setattr(kernel, "ptx_of", lambda text, _: text.replace(*fault))
    given = tensors(states(ROBOT, 200), dtype=dtype)
    for _ in range(2):
        with refused("wrong-kernel", "GPU 1"):
            ARM.inverse_dynamics(*given)
    assert mock["launches"] == 2, "the caller's rows and the check's own, and no more"


@pytest.mark.parametrize("rows", [5, 300])
@pytest.mark.parametrize("value", [0.0, torch.nan])
def test_a_wrong_kernel_is_found_on_rows_that_could_show_nothing(mock, monkeypatch, rows, value):
    monkeypatch.setattr(kernel, "ptx_of", lambda text, _: text.replace("fadd", "fsub"))
    with refused("wrong-kernel"):
        tq.compile(lambda x: x[0] + x[1], x=2).to_torch()(torch.full((rows, 2), value))


def test_a_kernel_that_has_given_only_nan_is_still_unchecked(mock, monkeypatch):
    monkeypatch.setattr(kernel, "ptx_of", lambda text, _: text.replace("fmul", "fdiv"))
    root = tq.compile(lambda x: np.sqrt(x[0] - 5.0) * x[1], x=2).to_torch()
    assert root(torch.ones(5, 2)).isnan().all()
    with refused("wrong-kernel"):
        root(torch.full((5, 2), 9.0))


@DTYPES
@pytest.mark.parametrize("name", ["panda", "ur5e"])
def test_a_right_kernel_passes_on_zeros_and_can_then_be_captured(mock, dtype, name):
    """At rest, many of these results are what rounding leaves of terms that cancel."""
    robot = tq.load(name)
    n, zeros = robot.nv, torch.zeros(3, robot.nv, dtype=dtype)
    first = tq.compile(lambda q, v, dt: robot.inverse_dynamics(q, v, v)[0] * dt, q=n, v=n, dt=()).to_torch()
    for function in (lambda: first(zeros, zeros, 0.5), lambda: robot.to_torch().gravity_torque(zeros)):
        mock["capturing"], mock["launches"] = STREAM, 0
        with refused("unchecked-kernel"):
            function()
        assert mock["launches"] == 0
        mock["capturing"] = 0
        before = function()
        mock["capturing"] = STREAM
        assert torch.equal(function(), before)


@DTYPES
def test_plain_numbers_are_arguments_of_the_launch(mock, dtype):
    arrays, push = states(ROBOT, 130), [tq.Wrench("tool", [1.0, 2.0, 3.0], point=[0.1, 0.0, 0.2])]
    q, options = tensors(arrays, dtype=dtype)[0], {"inertias": 2 * ROBOT.inertial_parameters}
    for _ in range(2):
        tau = ARM.inverse_dynamics(q, arrays[1][0], [1, 0, 2], push, **options)
    check(tau, ROBOT.inverse_dynamics(arrays[0], arrays[1][0], [1, 0, 2], push, **options))
    assert set(mock.touches()[:, 3]) == {
        x[0].data_ptr() + x.itemsize * i for x in (q, tau) for i in range(390)
    }


def test_a_row_too_long_for_the_arguments_is_read_from_memory(device):
    function = tq.compile(lambda x, long, short: x * long.sum() + short, x=2, long=600, short=2)
    given = np.ones((3, 2)), np.arange(600.0), [1.0, 2.0]
    check(function.to_torch()(*tensors(given[:1], device), *given[1:]), function(*given))


def test_plain_numbers_are_not_copied_to_the_device(monkeypatch):
    """The device "meta" stands for a GPU."""
    q, seen, operator = torch.zeros(5, 3, device="meta", requires_grad=True), [], autograd.as_operator
    monkeypatch.setattr(autograd, "as_operator", lambda call, x: seen.append(x) or operator(call, x))
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        ARM.integrate(np.ones(3), q, torch.tensor(0.1)).sum().backward()
        ARM.integrate([q[0, 0], 0.0, 1.0], [1, 2, 3], 0.1)
    assert [[x.is_meta for x in given[:3]] for given in seen] == [[0, 1, 0], [0, 1, 0], [1, 0, 0]]
    copies = [x for x in profile.function_events if x.name == "aten::_to_copy"]
    assert {x.input_dtypes[0] for x in copies} == {"double"}, "only NumPy's doubles are converted, on the CPU"


def test_a_gradient_of_zeros_that_have_no_memory(device):
    (q,) = tensors(states(ROBOT, 4)[:1], device)
    torch.sgn(ARM.gravity_torque(q.requires_grad_())).sum().backward()
    assert not q.grad.any()


def test_the_check_is_made_once(mock, monkeypatch):
    q, _, _ = tensors(states(ROBOT, 3))
    first = ARM.gravity_torque(q)
    monkeypatch.setattr(devices, "compare", None)
    assert torch.equal(ARM.gravity_torque(q), first)


@DTYPES
def test_rounding_alone_is_not_refused(device, dtype):
    """Here the result is all rounding: the torques cancel gravity."""
    q, v, _ = states(ROBOT, 200)
    found = ARM.forward_dynamics(*tensors([q, 0 * v, ROBOT.gravity_torque(q)], device, dtype))
    assert found.abs().max() < 1e-2


def test_the_drivers_errors_are_named(mock, monkeypatch):
    mock["next_status"] = 2
    with refused("gpu-driver", "cuLaunchKernel", "CUDA_ERROR_OUT_OF_MEMORY"):
        ARM.gravity_torque(torch.ones(3))
    with refused("gpu-driver", "Missing .version"):
        driver.Device(0).load("")
    monkeypatch.setattr(driver, "LIBRARY", str(mock.path.with_name("missing.so")))
    with refused("gpu-driver", "NVIDIA"):
        driver.Device(0)


def compiled_by_ptxas(call, size, accesses, architecture, folder):
    ptx = kernel.ptx_for(call, size, [*accesses, *[Access.DENSE] * len(call.definition.outputs)])
    assert ".extern" not in ptx
    (folder / "kernel.ptx").write_text(ptx)
    ptxas = toolkit_file("nvidia-cuda-nvcc", "ptxas")
    return run(ptxas, "-v", "-arch", architecture, folder / "kernel.ptx", "-o", folder / "kernel.cubin")


@pytest.mark.parametrize(("size", "architecture"), [(4, "sm_75"), (8, "sm_90"), (4, "sm_120")])
def test_ptxas_takes_every_operation_and_access(size, architecture, tmp_path):
    call = derived.pushed_forward(derived.pulled_back(every_operation(), [0]), [0, 1])
    assert "Used" in compiled_by_ptxas(call, size, list(Access), architecture, tmp_path)
    assert "Used" in compiled_by_ptxas(every_operation(), size, [Access.DENSE], architecture, tmp_path)


def test_ptx_is_kept_on_disk_for_each_robot_precision_and_layout(tmp_path):
    toolkit_file("nvidia-nvvm", "libdevice.10.bc")

    def ptx(mass, size=4, access=Access.DENSE):
        robot = tq.load("two-link").with_payload("tool", mass)
        call = call_of(tq.compile(lambda q: robot.gravity_torque(q), q=2))
        return kernel.ptx_for(call, size, [access, Access.DENSE])

    with patch.dict("os.environ", TORQLINE_CACHE=str(tmp_path / "cache")):
        first = ptx(1.0)
        assert len({first, ptx(2.0), ptx(1.0, size=8), ptx(1.0, access=Access.STRIDED)}) == 4
        with patch.object(kernel, "kernel_text", None):
            assert ptx(1.0) == first


def test_an_arm_fits_in_registers_forward_and_backward(tmp_path):
    panda = tq.load("panda")
    forward = call_of(tq.compile(lambda q, v, a: panda.inverse_dynamics(q, v, a), q=7, v=7, a=7))
    for call, most in ((forward, 96), (derived.pulled_back(forward, [0, 1, 2]), 168)):
        report = compiled_by_ptxas(call, 4, [Access.DENSE] * len(call.definition.inputs), "sm_90", tmp_path)
        assert " 0 bytes spill stores" in report
        assert int(re.search(r"Used (\d+) registers", report)[1]) <= most


def test_a_humanoid_spills_little_in_its_mass_matrix_and_its_gradients(tmp_path):
    g1 = tq.load(example_urdf("g1"))
    mass = call_of(tq.compile(lambda q: g1.mass_matrix(q), q=29))
    forward = call_of(tq.compile(lambda q, v, tau: g1.forward_dynamics(q, v, tau), q=29, v=29, tau=29))
    for call, most in ((mass, 1000), (derived.pulled_back(forward, [0, 1, 2]), 10_000)):
        report = compiled_by_ptxas(call, 4, [Access.DENSE] * len(call.definition.inputs), "sm_90", tmp_path)
        assert int(re.search(r"(\d+) bytes spill stores", report)[1]) <= most


@NEEDS_GPU
def test_on_a_side_stream_in_a_cuda_graph_and_compiled():
    arrays = states(ROBOT, 100_000)
    given, expected, side = tensors(arrays, "cuda"), ROBOT.inverse_dynamics(*arrays), torch.cuda.Stream()
    check(ARM.inverse_dynamics(*given), expected)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        check(ARM.inverse_dynamics(*(x + 0.0 for x in given)), expected)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        recorded = ARM.inverse_dynamics(*given)
    graph.replay()
    check(recorded, expected)

    def pushed():
        return ARM.inverse_dynamics(*given, [tq.Wrench("tool", [given[0][0, 0], 0.0, 1.0], [1.0, 2.0, 3.0])])

    before, graph = pushed(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        recorded = pushed()
    graph.replay()
    assert torch.equal(recorded, before)
    check(torch.compile(lambda *x: ARM.inverse_dynamics(*x), fullgraph=True)(*given), expected)
