"""MuJoCo's inverse dynamics of a fixed-base model, with its soft constraints and friction taken as hard ones."""

import warnings

import mujoco
import numpy as np


class Peer:
    """`robot` is ours of the same text. Ball joints aside, its joints must have one axis."""

    def __init__(self, text, robot):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.model = mujoco.MjModel.from_xml_string(text)
        self.model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        self.data, self.robot = mujoco.MjData(self.model), robot
        joints = [self.model.joint(name) for name in (*robot.joint_names, *robot.passive_joint_names)]
        balls = [joint.type[0] == mujoco.mjtJoint.mjJNT_BALL for joint in joints]
        pairs = list(zip(joints, balls, strict=True))
        self.positions = [x.qposadr[0] + i for x, ball in pairs for i in ([1, 2, 3, 0] if ball else [0])]
        self.dofs = [x.dofadr[0] + i for x, ball in pairs for i in range(3 if ball else 1)]

    def _place(self, q, v, a):
        if self.robot.passive_joint_names:
            q, v, a = (
                np.r_[pair] for pair in zip((q, v, a), self.robot.passive_motion(q, v, a), strict=True)
            )
        self.data.qpos[self.positions], self.data.qvel[self.dofs], self.data.qacc[self.dofs] = q, v, a
        mujoco.mj_inverse(self.model, self.data)

    def _equalities(self):
        """φ and K."""
        data = self.data
        rows = data.efc_type == mujoco.mjtConstraint.mjCNSTR_EQUALITY
        return data.efc_pos[rows], data.efc_J.reshape(-1, self.model.nv)[rows]

    def _tendon_slopes(self):
        model, slopes = self.model, np.zeros((self.model.ntendon, self.model.nv))
        mujoco.mju_sparse2dense(
            slopes, self.data.ten_J, model.ten_J_rownnz, model.ten_J_rowadr, model.ten_J_colind
        )
        return slopes

    def torques(self, q, v, a):
        """It first checks that our passive joints keep MuJoCo's equalities, with their first two derivatives."""
        model, data, nv = self.model, self.data, self.robot.nv
        self._place(q, v, a)
        (gaps, slopes), speeds, start = self._equalities(), data.qvel.copy(), data.qpos.copy()
        tau = data.qfrc_inverse + data.qfrc_constraint + model.dof_frictionloss * np.sign(speeds.round(12))
        if model.ntendon:
            tau += model.tendon_frictionloss * np.sign(data.ten_velocity.round(12)) @ self._tendon_slopes()
        beside = []
        for step in (1e-6, -1e-6):
            data.qpos = start
            mujoco.mj_integratePos(model, data.qpos, speeds, step)
            mujoco.mj_inverse(model, data)
            beside.append(self._equalities()[1] @ speeds / (2 * step))
        np.testing.assert_allclose([gaps, slopes @ speeds], 0, atol=1e-9)
        np.testing.assert_allclose(slopes @ data.qacc, -sum(beside), atol=1e-6, rtol=1e-6)
        slopes, tau = slopes[:, self.dofs], tau[self.dofs]
        return tau[:nv] - tau[nv:] @ np.linalg.pinv(slopes[:, nv:], rcond=1e-9) @ slopes[:, :nv]

    def accelerations(self, q, v, tau):
        """MuJoCo's own `qacc`, of a tree."""
        self._place(q, v, 0 * v)
        self.data.qfrc_applied[self.dofs] = tau
        mujoco.mj_forward(self.model, self.data)
        return (self.data.qacc - np.linalg.solve(self.mass(), self.data.qfrc_actuator))[self.dofs]

    def mass(self):
        columns = np.zeros((self.model.nv, self.model.nv))
        for column, unit in zip(columns, np.eye(self.model.nv), strict=True):
            mujoco.mj_mulM(self.model, self.data, column, unit)
        return columns
