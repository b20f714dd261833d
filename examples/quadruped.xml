<!-- A quadruped of 15 kg. As on many real ones, the motors are geared, mirrored, and not in the joints' order. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.001" cone="elliptic" impratio="100"/>
  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.1"/>
    <geom type="capsule" contype="0" conaffinity="0"/>
    <motor ctrlrange="-4 4"/>
    <default class="leg"><geom size="0.015" fromto="0 0 0 0 0 -0.2"/></default>
    <default class="foot"><geom type="sphere" size="0.02" pos="0 0 -0.21" mass="0.05" contype="1"/></default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 0.1" conaffinity="1"/>
    <body name="trunk" pos="0 0 0.44">
      <freejoint/>
      <geom type="box" size="0.19 0.05 0.055" mass="6.8"/>
      <body name="FL_hip" pos="0.19 0.05 0">
        <joint name="FL_roll" axis="1 0 0" range="-0.8 0.8"/>
        <geom size="0.035" fromto="0 0 0 0 0.08 0" mass="0.7"/>
        <body name="FL_thigh" pos="0 0.09 0">
          <joint name="FL_pitch" range="-1 3"/>
          <geom class="leg" mass="1.1"/>
          <body name="FL_calf" pos="0 0 -0.21">
            <joint name="FL_knee" range="-2.7 -0.6"/>
            <geom class="leg" mass="0.2"/>
            <geom name="FL_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="FR_hip" pos="0.19 -0.05 0">
        <joint name="FR_roll" axis="1 0 0" range="-0.8 0.8"/>
        <geom size="0.035" fromto="0 0 0 0 -0.08 0" mass="0.7"/>
        <body name="FR_thigh" pos="0 -0.09 0">
          <joint name="FR_pitch" range="-1 3"/>
          <geom class="leg" mass="1.1"/>
          <body name="FR_calf" pos="0 0 -0.21">
            <joint name="FR_knee" range="-2.7 -0.6"/>
            <geom class="leg" mass="0.2"/>
            <geom name="FR_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RL_hip" pos="-0.19 0.05 0">
        <joint name="RL_roll" axis="1 0 0" range="-0.8 0.8"/>
        <geom size="0.035" fromto="0 0 0 0 0.08 0" mass="0.7"/>
        <body name="RL_thigh" pos="0 0.09 0">
          <joint name="RL_pitch" range="-1 3"/>
          <geom class="leg" mass="1.1"/>
          <body name="RL_calf" pos="0 0 -0.21">
            <joint name="RL_knee" range="-2.7 -0.6"/>
            <geom class="leg" mass="0.2"/>
            <geom name="RL_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RR_hip" pos="-0.19 -0.05 0">
        <joint name="RR_roll" axis="1 0 0" range="-0.8 0.8"/>
        <geom size="0.035" fromto="0 0 0 0 -0.08 0" mass="0.7"/>
        <body name="RR_thigh" pos="0 -0.09 0">
          <joint name="RR_pitch" range="-1 3"/>
          <geom class="leg" mass="1.1"/>
          <body name="RR_calf" pos="0 0 -0.21">
            <joint name="RR_knee" range="-2.7 -0.6"/>
            <geom class="leg" mass="0.2"/>
            <geom name="RR_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="FR_roll" gear="6"/>
    <motor joint="FR_pitch" gear="-6"/>
    <motor joint="FR_knee" gear="-12"/>
    <motor joint="FL_roll" gear="6"/>
    <motor joint="FL_pitch" gear="6"/>
    <motor joint="FL_knee" gear="12"/>
    <motor joint="RR_roll" gear="-6"/>
    <motor joint="RR_pitch" gear="-6"/>
    <motor joint="RR_knee" gear="-12"/>
    <motor joint="RL_roll" gear="-6"/>
    <motor joint="RL_pitch" gear="6"/>
    <motor joint="RL_knee" gear="12"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.3126  1 0 0 0  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"/>
  </keyframe>
</mujoco>
