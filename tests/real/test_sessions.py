"""Hibernation, resumption and cancellation of sessions, with each real agent."""

import threading

import pytest

from harness import PAIR_AGENTS, call_read, call_write, reply_opinion, wait_until
from harness.mcp_client import build_question_arguments

MODEL_OPTIONS = {"claude-code": {"model": "sonnet", "effort": "low"}, "codex": {"effort": "low"}}
FAST_HIBERNATION_ENV = {"ACP_BRIDGE_HIBERNATE_AFTER_MS": "300"}


def wait_for_hibernation(test_env, bridge):
    wait_until(lambda: list(test_env.list_processes()) == [bridge.process.pid], "the agent's processes to end", 30)


@pytest.mark.parametrize("agent", PAIR_AGENTS)
def test_hibernated_session_resumes_with_history_and_options_after_restart(test_env, model, agent):
    bridge = test_env.start_bridge(**FAST_HIBERNATION_ENV)
    first_script = model.add_script(reply_opinion(summary="Remember the walrus."))
    turn = bridge.ask_pair(agent, first_script, **MODEL_OPTIONS.get(agent, {"model": "gemini-2.5-pro"}))
    assert turn["status"] == "success", turn

    def assert_session_resumes(bridge, history_keywords, summary):
        # An agent loads a session in a writable mode, so each resumption attempts an edit.
        script = model.add_script(call_write(test_env.resolve_path("woken.txt"), "x\n"), reply_opinion(summary=summary))
        resumed_turn = bridge.continue_pair(turn["session_id"], script)

        assert resumed_turn["status"] == "success", resumed_turn
        assert resumed_turn["structured_opinion"]["summary"] == summary

        request = script.requests[0]
        for keyword in history_keywords:
            assert keyword in request.conversation and keyword not in resumed_turn["answer"]
        assert (request.model, request.effort) == (first_script.requests[0].model, first_script.requests[0].effort)
        assert resumed_turn["meta"]["read_only"] == turn["meta"]["read_only"]
        assert not test_env.resolve_path("woken.txt").exists()

    wait_for_hibernation(test_env, bridge)
    assert_session_resumes(bridge, ["walrus"], "Remember the narwhal.")
    assert bridge.close() == 0
    assert_session_resumes(test_env.start_bridge(), ["walrus", "narwhal"], "Both are remembered.")


@pytest.mark.parametrize("agent", PAIR_AGENTS)
def test_progress_names_the_file_and_session_is_usable_after_cancellation(test_env, bridge, model, agent):
    session_id = bridge.ask_pair(agent, model.add_script(reply_opinion(summary="Remember the walrus.")))["session_id"]
    hanging_script = model.add_script(
        call_read(test_env.resolve_path("src/cache.py")), reply_opinion().delay_until(threading.Event())
    )
    turn = bridge.start_tool_call("continue_pair", session_id=session_id, **build_question_arguments(hanging_script))
    hanging_script.wait_for_requests(2)

    def has_progress_for_file():
        return any("cache.py" in message for message in turn.progress_messages)

    wait_until(has_progress_for_file, f"progress in {turn.progress_messages}", 20)

    turn.cancel()
    next_script = model.add_script(reply_opinion("agree"))

    assert bridge.continue_pair(session_id, next_script)["structured_opinion"]["stance"] == "agree"
    assert "walrus" in next_script.requests[0].conversation


def test_background_job_result_is_available_later_and_after_restart(test_env, bridge, model):
    release_reply = threading.Event()
    running_job = bridge.ask_pair("codex", model.add_script(reply_opinion().delay_until(release_reply)), wait_ms=0)
    assert running_job["status"] == "running"

    release_reply.set()
    turn = bridge.call_tool("wait_job", job_id=running_job["job_id"])

    assert turn["structured_opinion"]["stance"] == "disagree", turn
    bridge.close()
    assert test_env.start_bridge().call_tool("wait_job", job_id=running_job["job_id"]) == turn


def test_agents_exit_when_the_bridge_is_killed(test_env, bridge, model):
    hanging_script = model.add_script(reply_opinion().delay_until(threading.Event()))
    running_job = bridge.consult_panel(PAIR_AGENTS, hanging_script, wait_ms=0)
    hanging_script.wait_for_requests(3)

    bridge.process.kill()

    wait_until(lambda: not test_env.list_processes(), "every process to end", 15)
    assert test_env.start_bridge().call_tool("wait_job", job_id=running_job["job_id"])["status"] == "failed"
