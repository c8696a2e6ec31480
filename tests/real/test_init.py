"""`acp-bridge init` with the real npm, installing from its cache, and the real hosts' `mcp add`."""

import json
import os
import pty
import re
import subprocess
import tomllib
from pathlib import Path

from harness import call_tool, reply_opinion, reply_text
from harness.mcp_client import build_question_arguments

REPOSITORY_ROOT = Path(__file__).parents[2]
HOST_SETTINGS_PATHS = [
    "~/.claude.json",
    "~/.codex/config.toml",
    "~/.gemini/settings.json",
    "~/.config/opencode/opencode.json",
]


def run_init(test_env, **env):
    completed = test_env.run_command(test_env.bridge_binary, "init", "--yes", **env)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


def remove_adapters_from_path(test_env):
    """Leaves the agents' CLIs on PATH without their ACP adapters, as in a typical installation."""
    bin_directory = test_env.root / "bin"
    bin_directory.mkdir()
    for name in ("claude", "codex", "gemini", "opencode"):
        (bin_directory / name).symlink_to(test_env.agents_directory / "node_modules/.bin" / name)
    test_env.env["PATH"] = test_env.env["PATH"].replace(
        f"{test_env.agents_directory}/node_modules/.bin", str(bin_directory)
    )


def get_offline_npm_env(test_env):
    return {
        "npm_config_offline": "true",
        "npm_config_cache": str(test_env.agents_directory / "npm-cache"),
        "npm_config_registry": (test_env.agents_directory / "npm-registry").read_text().strip(),
    }


def test_init_installs_the_tested_package_versions():
    tested_versions = json.loads((REPOSITORY_ROOT / "tests/real/package.json").read_text())["dependencies"]
    catalogue = tomllib.loads((REPOSITORY_ROOT / "config/setup.toml").read_text())
    packages = catalogue["adapters"] + catalogue["programs"]

    assert [package["version"] for package in packages] == [tested_versions[package["package"]] for package in packages]


def test_init_installs_adapters_and_codex_can_consult_claude(test_env, model):
    remove_adapters_from_path(test_env)

    run_init(test_env, **get_offline_npm_env(test_env))

    adapter_directory = test_env.resolve_path("~/.local/share/acp-bridge/adapters/node_modules/.bin")
    assert (adapter_directory / "claude-agent-acp").exists() and (adapter_directory / "codex-acp").exists()
    assert "Nothing to change" in run_init(test_env)
    # Claude authenticates with a variable, which Codex forwards only because init added it to `env_vars`.
    pair_script = model.add_script(reply_opinion(summary="Claude was reached."))
    host_script = model.add_script(
        call_tool("ask_pair", agent_id="claude-code", **build_question_arguments(pair_script)), reply_text("Done.")
    )
    completed = test_env.run_command("codex", "exec", host_script.tag)
    assert completed.returncode == 0, completed.stderr
    assert "Claude was reached." in host_script.requests[-1].tool_results[0]
    # A desktop host's PATH has neither the adapters nor a Node new enough for them.
    desktop_bridge = test_env.start_bridge(PATH="/usr/bin:/bin")
    assert desktop_bridge.ask_pair("codex", model.add_script(reply_opinion()))["status"] == "success"


def test_init_registers_with_every_host_and_preserves_other_settings(test_env):
    test_env.apply_permissive_settings()
    for path, comment in [("~/.codex/config.toml", "# mine\n"), ("~/.gemini/settings.json", "// mine\n")]:
        test_env.write_file(path, comment + test_env.read_file(path))

    run_init(test_env)

    assert test_env.bridge_binary in test_env.run_command("claude", "mcp", "get", "acp-bridge").stdout
    codex_config = json.loads(test_env.run_command("codex", "mcp", "get", "acp-bridge", "--json").stdout)
    assert codex_config["transport"]["command"] == test_env.bridge_binary
    assert {"ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"} <= set(codex_config["transport"]["env_vars"])
    assert codex_config["tool_timeout_sec"] == 3600
    for host_script in ("gemini", "opencode"):
        list_result = test_env.run_command(host_script, "mcp", "list")
        entry = next(line for line in (list_result.stdout + list_result.stderr).splitlines() if "acp-bridge" in line)
        assert "connected" in entry.lower() and "disconnected" not in entry.lower()

    settings_texts = [test_env.read_file(path) for path in HOST_SETTINGS_PATHS]
    claude_config, codex_config, gemini_config, opencode_config = settings_texts
    assert codex_config.startswith("# mine\n") and gemini_config.startswith("// mine\n")
    assert all("notes_server.py" in text for text in (claude_config, codex_config, gemini_config))
    assert "baseURL" in opencode_config
    assert not any("dummy-" in text for text in settings_texts)

    settings_texts = [test_env.read_file(path) for path in HOST_SETTINGS_PATHS]
    assert "Nothing to change" in run_init(test_env)
    assert [test_env.read_file(path) for path in HOST_SETTINGS_PATHS] == settings_texts


def test_init_does_not_expand_variable_references_in_gemini_settings(test_env):
    other_server = {"command": "other", "env": {"KEY": "$GEMINI_API_KEY"}}
    test_env.update_json("~/.gemini/settings.json", mcpServers={"other": other_server})

    run_init(test_env)

    servers = json.loads(test_env.read_file("~/.gemini/settings.json"))["mcpServers"]
    assert servers == {"other": other_server, "acp-bridge": {"command": test_env.bridge_binary}}


def test_init_without_agents_installs_the_interactively_selected_agent(test_env, model):
    prefix = test_env.root / "npm"
    test_env.env["PATH"] = f"{prefix}/bin:{test_env.agents_directory}/node/bin:/usr/bin:/bin"
    test_env.env["ACP_BRIDGE_SYSTEM_PATH"] = "/usr/bin"
    api_key = test_env.env.pop("ANTHROPIC_API_KEY")
    env = test_env.env | get_offline_npm_env(test_env) | {"npm_config_prefix": str(prefix)}
    master_fd, slave_fd = pty.openpty()
    os.write(master_fd, b"9\n1\ny\n")

    completed = subprocess.run(
        [test_env.bridge_binary, "init"],
        cwd=test_env.project,
        env=env,
        stdin=slave_fd,
        capture_output=True,
        text=True,
        timeout=300,
    )

    os.close(master_fd)
    os.close(slave_fd)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert "1  Claude Code" in completed.stderr and "Type a number from 1 to" in completed.stderr
    assert "/login" in completed.stdout.splitlines()[-1]
    assert test_env.bridge_binary in test_env.run_command("claude", "mcp", "get", "acp-bridge").stdout

    bridge = test_env.start_bridge(ANTHROPIC_API_KEY=api_key)
    assert bridge.ask_pair("claude-code", model.add_script(reply_opinion()))["status"] == "success"


def test_headless_codex_calls_write_tool_with_the_option_printed_by_init(test_env, model):
    option = re.search(r"-c (\S+)", run_init(test_env))[1]

    def get_delegate_result(*options):
        worker_script = model.add_script(reply_text("The worker answered."))
        host_script = model.add_script(
            call_tool("delegate", agent_id="claude-code", mode="analyze", goal=worker_script.tag), reply_text("Done.")
        )
        test_env.run_command("codex", "exec", *options, host_script.tag)
        return host_script.requests[-1].tool_results[0]

    assert "approval" in get_delegate_result()
    assert "The worker answered." in get_delegate_result("-c", option)
