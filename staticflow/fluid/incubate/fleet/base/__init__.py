"""The path to the role makers."""
