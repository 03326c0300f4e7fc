"""Checked arrays, log-space sums and small solves, for concrete and traced values alike."""
