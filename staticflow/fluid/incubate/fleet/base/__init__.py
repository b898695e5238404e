"""A path that scripts import. What it leads to is refused by name."""
