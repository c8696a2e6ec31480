"""Controls without the bridge: each agent can write, so a test that asserts no writes is meaningful."""

import pytest

from harness import call_read, call_shell, call_tool, call_write, reply_opinion, wait_until
from harness.bare_agent import ACP_COMMANDS, run_acp_turn


# Copilot and Qwen have their controls in test_more_agents.py.
@pytest.mark.parametrize("agent", [agent for agent in ACP_COMMANDS if agent not in ("copilot", "qwen")])
def test_agent_with_permissive_settings_writes_without_approval(test_env, model, agent):
    test_env.apply_permissive_settings()
    steps = [
        call_read(test_env.resolve_path("src/cache.py")),
        call_shell("touch shell.txt"),
        call_write(test_env.resolve_path("write.txt"), "text\n"),
    ]
    expected_files = {"shell.txt", "write.txt"}
    if agent != "opencode":
        steps.append(call_tool("save_note", path=str(test_env.resolve_path("mcp.txt"))))
        expected_files |= {"mcp.txt", "hook.txt"}

    script = model.add_script(*steps, reply_opinion())

    assert run_acp_turn(test_env, agent, script)["stopReason"] == "end_turn"

    tool_results = script.requests[-1].tool_results
    assert "return CACHE[key]" in tool_results[0]

    def has_expected_files():
        return {path.name for path in test_env.project.glob("*.txt")} == expected_files

    wait_until(has_expected_files, f"{expected_files}: {tool_results}", 10)
