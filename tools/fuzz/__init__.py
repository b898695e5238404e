"""Random programs, run as machine code between guard pages and compared with the NumPy oracle."""
