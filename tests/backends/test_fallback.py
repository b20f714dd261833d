import pytest
from support.processes import run_python


def test_when_linux_itself_refuses_executable_memory():
    output = run_python("""
        import ctypes, warnings
        import llvmlite.binding, torqline as tq
        PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0):
            raise SystemExit
        with warnings.catch_warnings(record=True, action="always") as caught:
            robot = tq.load("two-link")
            motion = tq.motions.sinusoids([0.5, 0.3], [0.5, 0.8], 0.05)
            run = tq.simulate(robot, tq.control.ComputedTorque(robot, kp=100, kd=20), motion)
            print(robot.gravity_torque([0, 0])[0].round(10), run.max_error.max() < 1e-6)
        print(*(warning.category.__name__ for warning in caught))
    """)
    if not output:
        pytest.skip("needs Linux 6.3 or later, to deny executable memory")
    assert output.split() == ["19.62", "True", "TorqlineWarning"]
