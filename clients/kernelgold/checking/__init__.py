"""Judging kernels with no server."""
