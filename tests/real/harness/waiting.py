"""Polling with a timeout."""

import time


def wait_until(condition, description, timeout=60):
    """Polls `condition()` and returns its first truthy value. Fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s waiting for {description}"
        time.sleep(0.05)
    return value
