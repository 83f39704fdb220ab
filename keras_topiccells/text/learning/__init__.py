"""Estimation from a training corpus. Generation imports nothing from this package."""
