"""Intervals, tests and effects, which say how far a result can be trusted."""
