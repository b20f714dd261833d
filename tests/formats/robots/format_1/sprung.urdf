<robot name="sprung">
  <link name="base"/>
  <link name="arm">
    <inertial><mass value="2"/><inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <link name="pinion"/>
  <joint name="swing" type="continuous"><parent link="base"/><child link="arm"/></joint>
  <joint name="spin" type="continuous"><parent link="base"/><child link="pinion"/></joint>
  <mujoco><equality><joint joint1="spin" joint2="swing" polycoef="0 -4"/></equality></mujoco>
  <drake:linear_spring_damper>
    <drake:linear_spring_damper_body_A name="base"/>
    <drake:linear_spring_damper_p_AP value="0 0 1"/>
    <drake:linear_spring_damper_body_B name="arm"/>
    <drake:linear_spring_damper_p_BQ value="0 0.5 0"/>
    <drake:linear_spring_damper_free_length value="0.7"/>
    <drake:linear_spring_damper_stiffness value="80"/>
    <drake:linear_spring_damper_damping value="0"/>
  </drake:linear_spring_damper>
</robot>
