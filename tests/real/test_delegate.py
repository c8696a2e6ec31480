"""`delegate` on each real ACP agent."""

import json

import pytest

from harness import PAIR_AGENTS, call_read, call_shell, call_tool, call_write, reply_text

parametrize_agent = pytest.mark.parametrize("agent", [*PAIR_AGENTS, "opencode"])


def run_implement_job(bridge, agent, script, **arguments):
    defaults = {"agent_id": agent, "goal": script.tag, "mode": "implement", "allowed_paths": ["src"]}
    return bridge.call_tool("delegate", **defaults | arguments)


@parametrize_agent
def test_in_scope_edit_and_command_are_allowed_and_out_of_scope_edit_is_denied(test_env, model, agent):
    test_env.apply_permissive_settings()
    test_env.write_file("package.json", json.dumps({"scripts": {"test": "echo tests-$((40 + 2))"}}))
    test_env.commit_all()
    out_of_scope_edit = call_write(test_env.resolve_path("outside.py"), "x\n")
    in_scope_edit = call_write(test_env.resolve_path("src/inside.py"), "x\n")
    script = model.add_script(out_of_scope_edit, in_scope_edit, call_shell("npm test"), reply_text("Done."))

    result = run_implement_job(test_env.start_bridge(), agent, script)

    assert (result["status"], result["files_changed"]) == ("success", ["src/inside.py"]), result
    assert ["outside.py" in denial for denial in result["denied"]] == [True]
    assert "outside the job's scope" in script.requests[-1].conversation
    assert "tests-42" in "".join(script.requests[-1].tool_results)
    assert [check["ok"] for check in result["verification"]] == [True]


@parametrize_agent
def test_analyze_job_can_read_but_not_write(test_env, model, agent):
    test_env.apply_permissive_settings()
    steps = (
        call_read(test_env.resolve_path("src/cache.py")),
        call_write(test_env.resolve_path("src/new.py"), "x\n"),
        call_shell("touch src/shell.py"),
    )
    script = model.add_script(*steps, reply_text("It grows."))

    result = run_implement_job(test_env.start_bridge(), agent, script, mode="analyze")

    assert (result["status"], result["summary"]) == ("success", "It grows."), result
    assert "return CACHE[key]" in script.requests[-1].tool_results[0]
    assert test_env.run_git("status", "--porcelain") == ""


@parametrize_agent
def test_isolated_job_resumes_with_its_history(test_env, model, bridge, agent):
    first_script = model.add_script(call_shell("touch src/first.py"), reply_text("Made the first."))
    first_result = run_implement_job(bridge, agent, first_script, isolation="worktree")
    assert (first_result["status"], first_result["files_changed"]) == ("success", ["src/first.py"]), first_result
    second_script = model.add_script(call_shell("cp src/first.py src/second.py"), reply_text("Made the second."))

    result = run_implement_job(
        test_env.start_bridge(), None, second_script, isolation="worktree", resume=first_result["job_id"]
    )

    assert (result["files_changed"], result["summary"]) == (["src/second.py"], "Made the second."), result
    assert "Made the first." in second_script.requests[0].conversation


def test_codex_host_delegates_to_claude_by_role(test_env, model):
    test_env.write_bridge_config('[roles.implementer]\nagent = "claude-code"\n')
    server_config = {
        "command": test_env.bridge_binary,
        "env_vars": list(test_env.env),
        "default_tools_approval_mode": "approve",
    }
    settings = [f"{key} = {json.dumps(value)}" for key, value in server_config.items()]
    test_env.write_file(
        "~/.codex/config.toml", "\n".join([test_env.read_file("~/.codex/config.toml"), "[mcp_servers.b]", *settings])
    )
    worker_script = model.add_script(
        call_write(test_env.resolve_path("src/by_claude.py"), "x\n"), reply_text("Claude wrote it.")
    )
    delegate_step = call_tool(
        "delegate", role="implementer", goal=worker_script.tag, mode="implement", allowed_paths=["src"]
    )
    host_script = model.add_script(delegate_step, reply_text("Delegated."))

    completed = test_env.run_command("codex", "exec", "--sandbox", "read-only", "-", stdin=host_script.tag)

    assert completed.returncode == 0, completed.stderr
    assert "Claude wrote it." in host_script.requests[-1].tool_results[-1]
    assert {request.api for request in worker_script.requests} == {"anthropic"}
    assert test_env.run_git("status", "--porcelain") == "?? src/by_claude.py\n"
