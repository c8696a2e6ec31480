"""Converts a step to a call of the requesting agent's own tool."""

import re
import shlex

# Per agent: the shell, read and write tools, and the name of their path parameter.
FILE_TOOLS = {
    "anthropic": ("Bash", "Read", "Write", "file_path"),
    "gemini": ("run_shell_command", "read_file", "write_file", "file_path"),
    "opencode": ("bash", "read", "write", "filePath"),
    "copilot": ("bash", "view", "create", "path"),
}
# Agents that share an API are identified by their read tool. Qwen has Gemini's tools.
AGENT_BY_READ_TOOL = {"read": "opencode", "view": "copilot", "read_file": "gemini"}


def build_tool_call(step, request):
    """Returns the tool name and arguments for `step`, even if `request` does not offer that tool."""
    parameters = step.parameters
    if step.kind == "call":
        # Claude Code only names MCP tools in the prompt, and sends their definitions on demand.
        known_tools = [*request.tools, *re.findall(r"mcp__[\w-]+", request.text)]
        matching_tools = (name for name in known_tools if name.endswith(parameters["tool"]))
        return next(matching_tools, parameters["tool"]), parameters["arguments"]
    if request.api == "openai":
        return "exec_command", {"cmd": build_codex_command(step), **parameters.get("arguments", {})}

    agent = next((agent for tool_name, agent in AGENT_BY_READ_TOOL.items() if tool_name in request.tools), request.api)
    shell_tool, read_tool, write_tool, path_parameter = FILE_TOOLS[agent]
    if step.kind == "shell":
        return shell_tool, {"command": parameters["command"], "description": "Run a command", **parameters["arguments"]}
    if step.kind == "read":
        return read_tool, {path_parameter: parameters["path"]}
    return write_tool, {
        path_parameter: parameters["path"],
        "file_text" if agent == "copilot" else "content": parameters["text"],
    }


def build_codex_command(step):
    """Returns `step` as a shell command. Codex has only a shell tool, which treats `apply_patch` as an edit."""
    parameters = step.parameters
    if step.kind == "shell":
        return parameters["command"]
    if step.kind == "read":
        return shlex.join(["cat", parameters["path"]])

    added_lines = [f"+{line}" for line in parameters["text"].splitlines()]
    patch = ["*** Begin Patch", f"*** Add File: {parameters['path']}", *added_lines, "*** End Patch"]

    return "\n".join(["apply_patch <<'PATCH'", *patch, "PATCH"])
