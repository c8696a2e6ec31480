"""Fixtures shared by the real-agent tests."""

import os
from pathlib import Path

import pytest

from harness import TestEnvironment


def pytest_sessionstart():
    has_routes = len(Path("/proc/net/route").read_text().splitlines()) > 1
    if has_routes or "AGENTS_UNDER_TEST" not in os.environ:
        pytest.exit("Start the suite with tests/real/run, which creates a network namespace with loopback only.", 2)


@pytest.fixture
def test_env():
    with TestEnvironment() as test_env:
        yield test_env


@pytest.fixture
def model(test_env):
    return test_env.model


@pytest.fixture
def bridge(test_env):
    """A bridge with default settings. To change the environment first, call `test_env.start_bridge()` instead."""
    return test_env.start_bridge()
