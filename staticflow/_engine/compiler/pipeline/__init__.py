"""From a Dataflow to the tasks of a Plan."""
