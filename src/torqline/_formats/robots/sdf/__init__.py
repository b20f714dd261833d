"""The reader of SDF, the format of Gazebo and Drake."""
