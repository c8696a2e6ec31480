"""Real hosts that declare the elicitation capability, then decline every request without showing it."""

import json

from harness import call_tool, reply_opinion, reply_text, wait_until
from harness.mcp_client import build_question_arguments


def add_consultation_scripts(model):
    pair_script = model.add_script(reply_opinion(summary="Evict the oldest entry."))
    return model.add_script(
        call_tool("ask_pair", agent_id="codex", **build_question_arguments(pair_script)), reply_text("Done.")
    )


def test_codex_with_approval_policy_never_is_not_blocked(test_env, model):
    host_script = add_consultation_scripts(model)
    test_env.run_command("codex", "mcp", "add", "acp-bridge", "--", test_env.bridge_binary)
    app_server = test_env.start_rpc_process("codex", "app-server")
    app_server.send_request("initialize", {"clientInfo": {"name": "tests", "version": "1"}})
    app_server.send_notification("initialized")
    thread_options = {"approvalPolicy": "never", "cwd": str(test_env.project)}
    thread_id = app_server.send_request("thread/start", thread_options)["thread"]["id"]

    app_server.send_request("turn/start", {"threadId": thread_id, "input": [{"type": "text", "text": host_script.tag}]})

    wait_until(lambda: app_server.get_received_params("turn/completed"), "the turn to end", 120)
    assert not app_server.get_received_params("mcpServer/elicitation/request")
    assert "Evict the oldest entry." in host_script.requests[-1].tool_results[0]


def test_agent_sdk_client_without_elicitation_handler_is_not_blocked(test_env, model):
    host_script = add_consultation_scripts(model)
    options = {"mcpServers": {"acp-bridge": {"command": test_env.bridge_binary}}, "allowedTools": ["mcp__acp-bridge"]}
    sdk_path = test_env.agents_directory / "node_modules/@anthropic-ai/claude-agent-sdk/sdk.mjs"
    program = (
        "const [sdk, call] = process.argv.slice(1); for await (const _ of (await import(sdk)).query(JSON.parse(call)));"
    )

    completed = test_env.run_command(
        "node",
        "--input-type=module",
        "-e",
        program,
        sdk_path,
        json.dumps({"prompt": host_script.tag, "options": options}),
    )

    assert completed.returncode == 0, completed.stderr
    assert "Evict the oldest entry." in host_script.requests[-1].tool_results[0]
