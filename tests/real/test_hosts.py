"""Real MCP hosts, under their default settings, consulting a real agent through the bridge."""

import json

import pytest

from harness import call_tool, reply_opinion, reply_text, wait_until
from harness.mcp_client import build_question_arguments

PROMPT_SUFFIXES = ["", "_doctor", "_profile", "_recon", "_resume", "_review", "_setup", "_status"]


def run_claude(test_env, prompt):
    test_env.run_command("claude", "mcp", "add", "acp-bridge", "--", test_env.bridge_binary)
    # In headless mode, Claude Code runs only the MCP tools in --allowedTools.
    return test_env.run_command("claude", "-p", prompt, "--allowedTools", "mcp__acp-bridge")


def run_codex(test_env, prompt):
    test_env.run_command("codex", "mcp", "add", "acp-bridge", "--", test_env.bridge_binary)
    return test_env.run_command("codex", "exec", prompt)


def run_gemini(test_env, prompt):
    test_env.trust_project_in_gemini()
    test_env.run_command("gemini", "mcp", "add", "--scope", "user", "acp-bridge", test_env.bridge_binary)
    # In headless mode, Gemini offers its model only the MCP tools in --allowed-tools.
    return test_env.run_command("gemini", "-p", prompt, "--allowed-tools", "mcp_acp-bridge_ask_pair")


def run_inspector(test_env, method, *arguments):
    completed = test_env.run_command("mcp-inspector", "--cli", test_env.bridge_binary, "--method", method, *arguments)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return json.loads(completed.stdout)


@pytest.mark.parametrize("run_host", [run_claude, run_codex, run_gemini])
def test_host_model_receives_the_pair_opinion(test_env, model, run_host):
    # The pair is Codex, which is configured by a file: two of these hosts pass no API keys to MCP servers.
    pair_script = model.add_script(reply_opinion(summary="Evict the oldest entry."))
    host_script = model.add_script(
        call_tool("ask_pair", agent_id="codex", **build_question_arguments(pair_script)),
        reply_text("The pair disagrees."),
    )

    completed = run_host(test_env, host_script.tag)

    assert completed.returncode == 0 and "The pair disagrees." in completed.stdout, completed.stderr
    (result,) = host_script.requests[-1].tool_results
    assert "Evict the oldest entry." in result and "parsed" in result
    assert len(pair_script.requests) == 1
    wait_until(lambda: not test_env.list_processes(), "every process to end with the host", 15)


def test_inspector_lists_tools_and_calls_ask_pair(test_env, model):
    tools = {tool["name"]: tool for tool in run_inspector(test_env, "tools/list")["tools"]}
    for name in ("list_agents", "ask_pair", "continue_pair", "consult_panel"):
        assert tools[name]["annotations"]["readOnlyHint"] is True

    arguments = [
        f"{key}={value}"
        for key, value in build_question_arguments(model.add_script(reply_opinion()), agent_id="codex").items()
    ]
    result = run_inspector(test_env, "tools/call", "--tool-name", "ask_pair", "--tool-arg", *arguments)

    assert result["structuredContent"]["structured_opinion"]["stance"] == "disagree"


def test_inspector_lists_and_gets_every_prompt(test_env):
    prompts = run_inspector(test_env, "prompts/list")["prompts"]
    assert sorted(prompt["name"] for prompt in prompts) == [f"agentbridge{suffix}" for suffix in PROMPT_SUFFIXES]

    for prompt in prompts:
        values = {argument["name"]: f"the-{argument['name']}-given" for argument in prompt.get("arguments", [])}
        arguments = []
        for name, value in values.items():
            arguments += ["--prompt-args", f"{name}={value}"]

        (message,) = run_inspector(test_env, "prompts/get", "--prompt-name", prompt["name"], *arguments)["messages"]
        text = message["content"]["text"]
        assert text.strip() and all(value in text for value in values.values()), prompt["name"]
