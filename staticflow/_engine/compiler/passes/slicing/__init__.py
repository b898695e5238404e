"""Runs chosen nodes a slice at a time, to save memory."""
