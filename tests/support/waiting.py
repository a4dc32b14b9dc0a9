"""Waiting for a condition, never for a fixed time."""

import time


def eventually(probe, timeout=30, what=None):
    """The probe's first true result. The timeout only bounds a failing test."""
    began = time.monotonic()
    while not (result := probe()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still waiting for {what or probe}"
        # Ever less often, since most probes are requests.
        time.sleep(min(0.005 + waited / 10, 0.1))
    return result
