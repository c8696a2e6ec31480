"""The Claude Code plugin and its marketplace, as Claude Code itself reads them."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from harness import call_tool, reply_text

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("manifest", ["plugin.json", "marketplace.json"])
def test_claude_code_validates_the_manifest(test_env, manifest):
    completed = test_env.run_command(
        "claude", "plugin", "validate", "--strict", REPOSITORY_ROOT / ".claude-plugin" / manifest
    )

    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert "Validation passed" in completed.stdout


def test_plugin_version_matches_cargo_toml():
    crate = tomllib.loads((REPOSITORY_ROOT / "Cargo.toml").read_text())["package"]

    assert json.loads((REPOSITORY_ROOT / ".claude-plugin/plugin.json").read_text())["version"] == crate["version"]


@pytest.mark.parametrize("install_method", ["directory", "marketplace"])
def test_plugin_exposes_bridge_tools_to_claude_code(test_env, model, install_method):
    test_env.resolve_path("~/bin").mkdir()
    test_env.resolve_path("~/bin/acp-bridge").symlink_to(test_env.bridge_binary)
    test_env.env["PATH"] += f":{test_env.resolve_path('~/bin')}"
    options = ["--plugin-dir", REPOSITORY_ROOT] if install_method == "directory" else []
    if install_method == "marketplace":
        clone = test_env.resolve_path("~/clone")
        shutil.copytree(REPOSITORY_ROOT / ".claude-plugin", clone / ".claude-plugin")
        for command in (["marketplace", "add", clone], ["install", "acp-bridge@acp-bridge"]):
            completed = test_env.run_command("claude", "plugin", *command)
            assert completed.returncode == 0, completed.stdout + completed.stderr
        init_output = test_env.run_command(test_env.bridge_binary, "init").stdout
        assert "its plugin starts" in init_output and "claude mcp add" not in init_output

    host_script = model.add_script(call_tool("list_agents"), reply_text("Done."))

    completed = test_env.run_command(
        "claude", "-p", host_script.tag, *options, "--allowedTools", "mcp__plugin_acp-bridge_acp-bridge"
    )

    assert completed.returncode == 0, completed.stderr
    assert "gemini-cli" in host_script.requests[-1].tool_results[0]
