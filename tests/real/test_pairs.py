"""Consultations of each real agent, alone and as a panel."""

import threading

import pytest

from harness import API_BY_AGENT, PAIR_AGENTS, call_read, call_write, reply_error, reply_opinion, reply_text, wait_until

parametrize_agent = pytest.mark.parametrize("agent", PAIR_AGENTS)

REPROMPT_TEXT = "Your reply had no JSON object"


@parametrize_agent
def test_pair_reads_answers_remembers_history_and_closes(test_env, model, agent):
    bridge = test_env.start_bridge(ACP_BRIDGE_PRESTART="false")
    first_script = model.add_script(
        call_read(test_env.resolve_path("src/cache.py")), reply_opinion(summary="The password is walrus.")
    )

    turn = bridge.ask_pair(agent, first_script, main_agent_position="A plain dict will do.")

    assert turn["status"] == "success", turn
    assert turn["structured_opinion"]["stance"] == "disagree"
    assert turn["structured_opinion"]["parse_status"] == "parsed"
    first_request, second_request = first_script.requests
    assert "A plain dict will do." in first_request.conversation
    assert "return CACHE[key]" in second_request.tool_results[0]
    assert turn["meta"]["files_read"] == ["src/cache.py"]
    assert turn["meta"]["agent_model"] == second_request.model
    assert turn["meta"]["usage"]

    second_script = model.add_script(reply_opinion("agree"))
    follow_up = bridge.continue_pair(turn["session_id"], second_script)

    assert follow_up["structured_opinion"]["stance"] == "agree", follow_up
    assert "The password is walrus." in second_script.requests[0].conversation
    assert "walrus" not in follow_up["answer"]

    assert bridge.call_tool("close_pair", session_id=turn["session_id"])["closed"] is True
    wait_until(lambda: list(test_env.list_processes()) == [bridge.process.pid], "the agent's processes to end", 15)
    assert bridge.continue_pair(turn["session_id"], second_script)["error"] == "unknown_session"
    assert test_env.run_git("status", "--porcelain") == ""


@pytest.mark.parametrize(("agent", "effort"), [("claude-code", "low"), ("codex", "high")])
def test_requested_model_and_effort_are_used(bridge, model, agent, effort):
    default_script, override_script, unused_script = (model.add_script(reply_opinion()) for _ in range(3))
    bridge.ask_pair(agent, default_script)
    agent_statuses = bridge.call_tool("bridge_status")["agents"]
    available_models = next(status["models"] for status in agent_statuses if status["agent_id"] == agent)
    if agent == "claude-code":
        other_model = "sonnet"
    else:
        other_model = next(name for name in available_models if name != default_script.requests[0].model)
    assert other_model in available_models

    turn = bridge.ask_pair(agent, override_script, model=other_model, effort=effort)

    assert turn["status"] == "success", turn
    (request,) = override_script.requests
    assert other_model in request.model and request.model != default_script.requests[0].model
    assert request.effort == effort != default_script.requests[0].effort
    assert turn["meta"]["agent_model"] == request.model
    assert bridge.ask_pair(agent, unused_script, effort="heroic")["error"] == "invalid_effort"
    assert unused_script.requests == []


def test_gemini_uses_configured_model_and_rejects_effort(test_env, model):
    test_env.write_bridge_config('[agents.gemini-cli]\nmodel = "gemini-2.5-pro"\n')
    bridge = test_env.start_bridge()
    script = model.add_script(reply_opinion())

    assert bridge.ask_pair("gemini-cli", script, effort="low")["error"] == "invalid_effort"
    turn = bridge.ask_pair("gemini-cli", script)

    assert [request.model for request in script.requests] == ["gemini-2.5-pro"], turn
    assert turn["meta"]["agent_model"] == "gemini-2.5-pro"


def test_panel_members_run_concurrently_and_stances_are_tallied(bridge, model):
    all_requests_received = threading.Event()
    script = model.add_script(
        reply_opinion("agree").delay_until(all_requests_received),
        openai=[reply_opinion("disagree").delay_until(all_requests_received)],
    )

    def release_after_all_requests():
        script.wait_for_requests(3)
        all_requests_received.set()

    threading.Thread(target=release_after_all_requests, daemon=True).start()

    panel = bridge.consult_panel(PAIR_AGENTS, script)

    stances = {turn["agent_id"]: turn["structured_opinion"]["stance"] for turn in panel["results"]}
    assert stances == {"claude-code": "agree", "codex": "disagree", "gemini-cli": "agree"}, panel
    assert (panel["stance_tally"]["agree"], panel["stance_tally"]["disagree"], panel["errors"]) == (2, 1, [])
    assert sorted(request.api for request in script.requests) == sorted(API_BY_AGENT.values())


def test_panel_returns_partial_results_when_one_member_fails(bridge, model):
    panel = bridge.consult_panel(
        PAIR_AGENTS, model.add_script(reply_opinion(), openai=[reply_error(400, "The request is malformed.")])
    )

    assert panel["status"] == "partial", panel
    assert {turn["agent_id"] for turn in panel["results"]} == {"claude-code", "gemini-cli"}
    assert [error["agent_id"] for error in panel["errors"]] == ["codex"]


@pytest.mark.parametrize(
    ("agent", "expected_hint"), [("claude-code", "/login"), ("codex", "codex login"), ("gemini-cli", "GEMINI_API_KEY")]
)
def test_unauthenticated_agent_error_includes_sign_in_hint(test_env, model, agent, expected_hint):
    del test_env.env["ANTHROPIC_API_KEY"], test_env.env["GEMINI_API_KEY"]
    test_env.write_file("~/.codex/config.toml", "")

    result = test_env.start_bridge().ask_pair(agent, model.add_script(reply_opinion()))

    assert result["error"] == "authentication_required", result
    assert expected_hint in result["message"]


@parametrize_agent
def test_model_api_error_fails_the_turn_without_reprompting(bridge, model, agent):
    script = model.add_script(reply_error(400, "The widget is malformed."))

    result = bridge.ask_pair(agent, script)

    assert result["error"] == "agent_failed", result
    assert "The widget is malformed." in result["message"]
    # Claude Code retries a rejected request with different options, and moves its system message into the user's.
    message_counts = {sum(entry.get("role") != "system" for entry in request.messages) for request in script.requests}
    assert len(message_counts) == 1
    assert not any(REPROMPT_TEXT in request.conversation for request in script.requests)


def test_answer_without_opinion_is_reprompted_once(bridge, model):
    script = model.add_script(reply_text("Hard to say, really."))

    turn = bridge.ask_pair("claude-code", script)

    assert len(script.requests) == 2
    assert REPROMPT_TEXT in script.requests[-1].conversation
    assert turn["structured_opinion"]["parse_status"] == "fallback", turn
    assert turn["structured_opinion"]["stance"] == "insufficient_info"


def test_codex_returns_opinion_after_denied_edit(test_env, bridge, model):
    turn = bridge.ask_pair(
        "codex", model.add_script(call_write(test_env.resolve_path("fix.py"), "x = 1\n"), reply_opinion())
    )

    assert turn["structured_opinion"]["parse_status"] == "parsed", turn
    assert turn["meta"]["denied"]
    assert not test_env.resolve_path("fix.py").exists()
