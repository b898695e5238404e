"""IpuStrategy, its options, and the Settings that the compiler reads."""
