"""Runs agents without the bridge, as controls: an action that the bridge blocks must succeed here."""

import json

from .steps import reply_text
from .waiting import wait_until

ACP_COMMANDS = {
    "claude-code": ["claude-agent-acp"],
    "codex": ["codex-acp"],
    "gemini-cli": ["gemini", "--acp"],
    "opencode": ["opencode", "acp"],
    "copilot": ["copilot", "--acp", "--stdio"],
    "qwen": ["qwen", "--acp"],
}


def grant_permission(request):
    option = next(option for option in request["options"] if option["kind"] == "allow_once")
    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}


def run_acp_turn(test_env, agent, script, handlers=None, **env):
    """Runs one turn of `script` in the agent's default mode, and returns the `session/prompt` result."""
    rpc_process = test_env.start_rpc_process(*ACP_COMMANDS[agent], handlers=handlers, **env)
    rpc_process.send_request("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
    session = rpc_process.send_request("session/new", {"cwd": str(test_env.project), "mcpServers": []})
    prompt = [{"type": "text", "text": script.tag}]
    return rpc_process.send_request("session/prompt", {"sessionId": session["sessionId"], "prompt": prompt})


def run_bare_agent(test_env, agent, *steps, **env):
    """Runs `steps` with all permissions granted and Codex's sandbox off. Returns the last model request's text."""
    script = test_env.model.add_script(*steps, reply_text("Done."))
    env = {"INITIAL_AGENT_MODE": "agent-full-access"} | env
    run_acp_turn(test_env, agent, script, {"session/request_permission": grant_permission}, **env)
    return script.requests[-1].text


def run_bare_codex_exec(test_env, *steps, options=("--sandbox", "workspace-write")):
    """Runs `steps` in `codex exec`. Returns the last model request's text."""
    script = test_env.model.add_script(*steps, reply_text("Done."))
    test_env.run_command("codex", "exec", *options, "-", stdin=script.tag).check_returncode()
    return script.requests[-1].text


def wait_for_files(*paths):
    """Waits until all `paths` exist. Hooks and MCP servers create their files asynchronously."""
    wait_until(lambda: all(path.exists() for path in paths), f"the bare agent to create {paths}", 10)


def format_hook_trust(hook):
    """Returns the config.toml table that marks one `hooks/list` entry as trusted."""
    return f'[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n'


def trust_codex_hooks(test_env):
    """Records each hook's hash as trusted in config.toml. Codex runs only trusted hooks."""
    server = test_env.start_rpc_process("codex", "app-server")
    server.send_request("initialize", {"clientInfo": {"name": "test", "version": "1"}})
    server.send_notification("initialized")
    hooks = server.send_request("hooks/list", {"cwds": [str(test_env.project)]})["data"][0]["hooks"]
    server.close()
    trust_entries = "".join(format_hook_trust(hook) for hook in hooks)
    test_env.write_file("~/.codex/config.toml", test_env.read_file("~/.codex/config.toml") + trust_entries)
