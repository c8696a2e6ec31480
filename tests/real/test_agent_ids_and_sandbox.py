"""Program names as agent ids, and projects in which Codex's own sandbox cannot start."""

import json

import pytest

from harness import call_shell, reply_opinion, reply_text

ALIASES = [("claude", "claude-code"), ("gemini", "gemini-cli")]
WRITE_LIMIT = "echo 'LIMIT = 1' > src/limit.py"


def run_cli(test_env, *arguments):
    return json.loads(test_env.run_command(test_env.bridge_binary, *arguments, "--json").stdout)


def run_implement_job(test_env, agent_id, **env):
    """Runs a job that writes one file with a shell command. Returns the result and the model's script."""
    script = test_env.model.add_script(call_shell(WRITE_LIMIT), reply_text("Done."))
    bridge = test_env.start_bridge(ACP_BRIDGE_PRESTART="false", **env)
    arguments = {"goal": str(script), "mode": "implement", "allowed_paths": ["src"], "skip_verification": True}
    return bridge.call_tool("delegate", agent_id=agent_id, **arguments), script


def create_symlink(test_env, link_path):
    """Makes `link_path` a symbolic link to a directory. An existing directory becomes the link's target."""
    target = test_env.resolve_path("~/link-target")
    if link_path.exists():
        link_path.rename(target)
    else:
        target.mkdir()
    link_path.symlink_to(target)


@pytest.mark.parametrize(("alias", "agent_id"), ALIASES)
def test_a_pair_and_a_worker_accept_an_alias_and_report_the_canonical_id(bridge, model, alias, agent_id):
    pair = bridge.ask_pair(alias, model.add_script(reply_opinion()))
    assert (pair["status"], pair["agent_id"]) == ("success", agent_id), pair

    worker = bridge.call_tool(
        "delegate", agent_id=alias, goal=str(model.add_script(reply_text("Done."))), mode="analyze"
    )
    assert (worker["status"], worker["agent_id"]) == ("success", agent_id), worker


def test_roles_and_reviewers_in_the_settings_accept_an_alias(test_env, model):
    test_env.write_bridge_config('[review]\nagents = ["claude"]\n[roles.scout]\nagent = "claude"\n')

    job = run_cli(test_env, "run", str(model.add_script(reply_text("Done."))), "--role", "scout", "--mode", "analyze")
    assert job["agent_id"] == "claude-code", job

    script = model.add_script(reply_text(json.dumps({"summary": "Read it.", "findings": []})))
    review = run_cli(test_env, "review", "--file", "src/cache.py", "--intent", script.tag)
    assert [reviewer["agent_id"] for reviewer in review["reviewers"]] == ["claude-code"], review


def test_an_alias_and_its_canonical_id_are_duplicates(test_env):
    review = run_cli(test_env, "review", "--file", "src/cache.py", "--agents", "claude,claude-code")

    assert review["error"] == "invalid_argument" and "claude-code" in review["message"], review


def test_an_unknown_id_lists_only_installed_agents(bridge, model):
    installed_ids = {agent["agent_id"] for agent in bridge.call_tool("list_agents")["agents"] if agent["available"]}

    result = bridge.ask_pair("nobody", model.add_script(reply_opinion()))

    assert set(result["details"]["available_agents"]) == installed_ids


@pytest.mark.parametrize("name", [".agents", ".aws", ".codex", ".git"])
def test_a_symlink_that_breaks_the_sandbox_fails_the_job_before_any_model_request(test_env, name):
    link_path = test_env.resolve_path(name)
    create_symlink(test_env, link_path)

    result, script = run_implement_job(test_env, "codex-exec")

    assert result["error"] == "agent_failed", result
    assert "sandbox cannot start" in result["message"] and f"{link_path} read-only" in result["message"]
    assert script.requests == []


def test_a_symlink_in_another_writable_root_is_diagnosed_after_the_turn(test_env):
    writable_root = test_env.resolve_path("~/scratch")
    writable_root.mkdir()
    create_symlink(test_env, writable_root / ".agents")
    codex_config = test_env.read_file("~/.codex/config.toml")
    test_env.write_file(
        "~/.codex/config.toml", f'{codex_config}\n[sandbox_workspace_write]\nwritable_roots = ["{writable_root}"]\n'
    )

    result, _ = run_implement_job(test_env, "codex-exec")

    assert result["error"] == "agent_failed", result
    assert f"{writable_root}/.agents read-only" in result["message"]


@pytest.mark.parametrize(
    ("agent_id", "env"), [("codex-exec", {"AGENTBRIDGE_CODEX_SANDBOX": "danger-full-access"}), ("codex", {})]
)
def test_each_suggested_alternative_works_with_the_symlink(test_env, agent_id, env):
    create_symlink(test_env, test_env.resolve_path(".agents"))

    result, _ = run_implement_job(test_env, agent_id, **env)

    assert (result["status"], result["files_changed"]) == ("success", ["src/limit.py"]), result


def test_a_blocked_command_in_a_working_sandbox_is_not_a_startup_error(test_env, bridge, model):
    create_symlink(test_env, test_env.resolve_path(".agents"))
    script = model.add_script(call_shell(WRITE_LIMIT), reply_text("Done."))

    result = bridge.call_tool("codex_run", goal=str(script), mode="analyze")

    assert result["status"] == "success", result
