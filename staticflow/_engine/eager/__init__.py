"""Dynamic mode: ops are recorded, and run as a Program once a value is needed. Internal."""
