"""Runs the real agents and hosts in a temporary environment, against a model API that replays scripts."""

from .environment import TestEnvironment
from .rpc import RpcError
from .steps import call_read, call_shell, call_tool, call_write, reply_error, reply_opinion, reply_text
from .waiting import wait_until

PAIR_AGENTS = ("claude-code", "codex", "gemini-cli")
API_BY_AGENT = {"claude-code": "anthropic", "codex": "openai", "gemini-cli": "gemini"}

__all__ = [
    "API_BY_AGENT",
    "PAIR_AGENTS",
    "RpcError",
    "TestEnvironment",
    "call_read",
    "call_shell",
    "call_tool",
    "call_write",
    "reply_error",
    "reply_opinion",
    "reply_text",
    "wait_until",
]
