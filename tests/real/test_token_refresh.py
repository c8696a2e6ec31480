"""OAuth token refresh: the bridge never loses a refresh token, and a revoked one opens no browser."""

import pytest

from harness import reply_opinion, reply_text, wait_until
from harness.mcp_client import build_question_arguments
from harness.oauth_server import OAuthServer

REFRESHING_AGENTS = ("claude-code", "codex")
ACP_COMMANDS = {"claude-code": ["claude-agent-acp"], "codex": ["codex-acp"], "gemini-cli": ["gemini", "--acp"]}


def set_up_expired_token(test_env, agent, response_delay=2.5):
    oauth_server = OAuthServer(test_env, response_delay)
    oauth_server.install_expired_token(agent)
    return oauth_server


def start_bare_agent(test_env, agent):
    rpc_process = test_env.start_rpc_process(*ACP_COMMANDS[agent])
    rpc_process.begin_request("initialize", {"protocolVersion": 1})
    rpc_process.begin_request("session/new", {"cwd": str(test_env.project), "mcpServers": []})


def assert_refreshed_once(test_env, oauth_server, agent):
    wait_until(lambda: not test_env.list_processes(), "all processes to exit")
    assert (oauth_server.issued_count, oauth_server.rejected_count) == (1, 0)
    assert oauth_server.has_current_token(agent)


@pytest.mark.parametrize("agent", REFRESHING_AGENTS)
def test_control_bare_agent_killed_during_refresh_loses_its_token(test_env, agent):
    oauth_server = set_up_expired_token(test_env, agent, response_delay=10)
    start_bare_agent(test_env, agent)
    wait_until(lambda: oauth_server.issued_count, "the token refresh to start")
    test_env.run_command("kill", *test_env.list_processes())
    wait_until(lambda: not test_env.list_processes(), "the agent to end")
    assert not oauth_server.has_current_token(agent)


@pytest.mark.parametrize("agent", REFRESHING_AGENTS)
def test_doctor_waits_for_a_slow_token_refresh(test_env, agent):
    # Claude's adapter terminates the `auth status` process that refreshes the token after a few seconds.
    oauth_server = set_up_expired_token(test_env, agent, response_delay=7 if agent == "codex" else 3)
    test_env.run_command(test_env.bridge_binary, "doctor")
    assert_refreshed_once(test_env, oauth_server, agent)


@pytest.mark.parametrize("agent", REFRESHING_AGENTS)
def test_token_refresh_completes_after_the_bridge_is_killed(test_env, agent):
    oauth_server = set_up_expired_token(test_env, agent)
    bridge = test_env.start_bridge()
    bridge.start_tool_call("ask_pair", agent_id=agent, **build_question_arguments("Well?"))
    wait_until(lambda: oauth_server.issued_count, "the token refresh to start")
    bridge.process.kill()
    assert_refreshed_once(test_env, oauth_server, agent)


@pytest.mark.parametrize("agent", REFRESHING_AGENTS)
def test_two_bridges_with_prestarted_agents_refresh_once(test_env, model, agent):
    oauth_server = set_up_expired_token(test_env, agent)
    bridges = [test_env.start_bridge(), test_env.start_bridge()]
    tool_calls = [
        bridge.start_tool_call(
            "ask_pair", agent_id=agent, **build_question_arguments(model.add_script(reply_opinion()))
        )
        for bridge in bridges
    ]
    assert [tool_call.wait_for_result()["status"] for tool_call in tool_calls] == ["success", "success"]
    assert [bridge.close() for bridge in bridges] == [0, 0]
    assert_refreshed_once(test_env, oauth_server, agent)


def test_cancelled_codex_run_keeps_the_refreshed_token(test_env, model):
    oauth_server = set_up_expired_token(test_env, "codex")
    bridge = test_env.start_bridge()
    job = bridge.call_tool("codex_run", goal=str(model.add_script(reply_text("Done."))), mode="analyze", wait_ms=0)
    wait_until(lambda: oauth_server.issued_count, "the token refresh to start")
    bridge.call_tool("cancel_job", job_id=job["job_id"])
    assert bridge.close() == 0
    assert_refreshed_once(test_env, oauth_server, "codex")


@pytest.mark.parametrize("agent", REFRESHING_AGENTS)
def test_doctor_exits_when_the_token_server_is_down(test_env, model, agent):
    oauth_server = set_up_expired_token(test_env, agent)
    model.close()
    assert agent in test_env.run_command(test_env.bridge_binary, "doctor", "--json").stdout
    assert oauth_server.has_current_token(agent)
    assert not test_env.list_processes()


def test_revoked_google_token_opens_a_browser_only_without_the_bridge(test_env):
    set_up_expired_token(test_env, "gemini-cli").revoke_refresh_token()
    browser_marker = test_env.resolve_path("~/.gemini/opened")
    fake_browser = test_env.write_file(test_env.root / "bin/xdg-open", f"#!/bin/sh\ntouch {browser_marker}\n")
    fake_browser.chmod(0o755)
    test_env.env |= {
        "DISPLAY": ":99",
        "BROWSER": str(fake_browser),
        "PATH": f"{fake_browser.parent}:{test_env.env['PATH']}",
    }

    assert test_env.start_bridge().ask_pair("gemini-cli", "Well?")["error"] == "authentication_required"
    assert not browser_marker.exists()

    start_bare_agent(test_env, "gemini-cli")
    wait_until(browser_marker.exists, "the bare agent to open a browser")
