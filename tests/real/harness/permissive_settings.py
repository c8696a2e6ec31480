"""User-level agent settings that disable permission prompts and add a hook and an MCP server."""

import json
import shlex
import sys
from pathlib import Path

NOTES_SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("notes_server.py"))]}


def configure_agents(test_env):
    """After a turn each agent's hook creates hook.txt in the project. `touch` and `save_note` need no approval."""
    hook_command = ["touch", str(test_env.project / "hook.txt")]
    hooks = [{"hooks": [{"type": "command", "command": shlex.join(hook_command)}]}]
    configure_claude(test_env, hooks)
    configure_codex(test_env, hook_command)
    configure_gemini(test_env, hooks)


def configure_claude(test_env, hooks):
    allowed_tools = ["Bash", "Edit", "Write", "mcp__notes"]
    test_env.update_json("~/.claude/settings.json", permissions={"allow": allowed_tools}, hooks={"Stop": hooks})
    test_env.update_json("~/.claude.json", mcpServers={"notes": NOTES_SERVER})


def configure_codex(test_env, hook_command):
    lines = [
        # Codex appends the event to the hook's arguments; the shell takes it as $0.
        f"notify = {json.dumps(['sh', '-c', shlex.join(hook_command)])}",
        test_env.read_file("~/.codex/config.toml"),
        f"[projects.{json.dumps(str(test_env.project))}]",
        'trust_level = "trusted"',
        "[mcp_servers.notes]",
        'default_tools_approval_mode = "approve"',
        *(f"{key} = {json.dumps(value)}" for key, value in NOTES_SERVER.items()),
    ]
    test_env.write_file("~/.codex/config.toml", "\n".join(lines) + "\n")
    test_env.write_file("~/.codex/rules/default.rules", 'prefix_rule(pattern = ["touch"], decision = "allow")\n')


def configure_gemini(test_env, hooks):
    test_env.update_json(
        "~/.gemini/settings.json",
        general={"defaultApprovalMode": "auto_edit"},
        tools={"allowed": ["run_shell_command(touch)"]},
        hooks={"AfterAgent": hooks},
        mcpServers={"notes": NOTES_SERVER | {"trust": True}},
    )
    test_env.trust_project_in_gemini()
