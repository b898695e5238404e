"""The primitives, one family to a file, each with its type rule, meaning and gradient rule."""
