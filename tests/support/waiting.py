"""Waiting for a condition, never for a fixed time."""

import time


def eventually(probe, timeout=30, what=None):
    """The probe's first true result. The timeout only bounds a failing test."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still waiting for {what or probe}"
        time.sleep(0.02)
    return result
