<robot name="base" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:arg name="reach" default="0.3"/>
  <xacro:include filename="$(find format_1_parts)/masses.xacro"/>
  <link name="base"/>
  <xacro:ball name="upper" mass="2"/>
  <xacro:ball name="fore" mass="1"/>
  <joint name="shoulder" type="continuous">
    <parent link="base"/><child link="upper"/><axis xyz="0 1 0"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper"/><child link="fore"/><origin xyz="$(arg reach) 0 0"/><axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="40" velocity="3"/>
  </joint>
</robot>
