"""The ready-made layers, which `staticflow.nn` exports."""
