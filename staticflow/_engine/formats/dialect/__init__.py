"""Translates between staticflow's ops and the same ops as Paddle's files spell them."""
