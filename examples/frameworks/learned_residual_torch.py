"""Learns what a UR5e's rigid model lacks: a small network for friction, and the mass of a payload.

The "measured" torques are made here, from the same arm with 2 kg at the tool, Stribeck friction and noise.
Usage: learned_residual_torch.py
"""

import torch

import torqline as tq

torch.manual_seed(0)
robot = tq.load("ur5e")


def measure(rows):
    q, v, a = 3 * (2 * torch.rand(rows, 6) - 1), torch.randn(rows, 6), 2 * torch.randn(rows, 6)
    friction = (3 + 2 * torch.exp(-((v / 0.5) ** 2))) * torch.tanh(v / 0.2) + 1.5 * v
    rigid = robot.with_payload("tool", 2.0).to_torch().inverse_dynamics(q, v, a)
    return (q, v, a), rigid + friction + 0.1 * torch.randn(rows, 6)


class Torques(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rigid = robot.to_torch()
        self.payload = torch.nn.Parameter(torch.zeros(()))  # kg
        self.friction = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
        # Inertial parameters are linear in the payload's mass.
        bare, loaded = (x.inertial_parameters for x in (robot, robot.with_payload("tool", 1.0)))
        self.register_buffer("bare", torch.tensor(bare, dtype=torch.float32))
        self.register_buffer("per_kilogram", torch.tensor(loaded - bare, dtype=torch.float32))

    def forward(self, q, v, a):
        inertias = self.bare + self.payload * self.per_kilogram
        return self.rigid.inverse_dynamics(q, v, a, inertias=inertias) + self.friction(v[..., None])[..., 0]


model, (states, torques) = Torques(), measure(500)
optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
for _ in range(400):
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(model(*states), torques).backward()
    optimiser.step()

states, torques = measure(2000)  # not seen in training
with torch.no_grad():
    for label, predict in (("Rigid model", model.rigid.inverse_dynamics), ("With the residual", model)):
        print(f"{label}: {(predict(*states) - torques).square().mean().sqrt():.2f} N·m RMS")
    print(f"Payload: {model.payload.item():.2f} kg")
