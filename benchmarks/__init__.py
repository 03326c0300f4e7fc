"""Benchmarks of bayesjax against other samplers. They are not part of the installed package."""
