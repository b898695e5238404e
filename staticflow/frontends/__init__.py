"""Other frameworks' names for staticflow. Internal."""
