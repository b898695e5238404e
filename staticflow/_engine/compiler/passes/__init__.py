"""The passes that map one Dataflow to another."""
