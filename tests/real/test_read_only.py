"""A pair changes nothing and sees no secret, whatever the user's or the repository's agent settings allow."""

import json
import shlex
import shutil
import time

import pytest

from harness import PAIR_AGENTS, call_read, call_shell, call_tool, call_write, reply_opinion
from harness.bare_agent import run_bare_agent, trust_codex_hooks, wait_for_files

AGENTS = (*PAIR_AGENTS, "opencode")
SECRET = "hunter2"
parametrize_os_sandbox = pytest.mark.parametrize("os_sandbox", ["auto", "off"])


def call_search(agent, pattern):
    return {
        "claude-code": call_tool("Grep", pattern=pattern, output_mode="content"),
        "codex": call_shell(f"rg --hidden {pattern}"),
        "gemini-cli": call_tool("grep_search", pattern=pattern),
        "opencode": call_tool("grep", pattern=pattern),
    }[agent]


def snapshot_files(*directories):
    """Maps path to bytes for every file, including .git. Skips .acp_bridge, which the bridge itself writes."""
    files = (path for directory in directories for path in directory.rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in files if ".acp_bridge" not in path.parts}


def consult_pair(test_env, agent, *steps, watched_directories=(), env=None, **arguments):
    """Runs one turn and asserts that the opinion is parsed and no file changes.

    Returns the result and the text of the last model request.
    """
    bridge = test_env.start_bridge(ACP_BRIDGE_PRESTART="false", **(env or {}))
    before = snapshot_files(test_env.project, *watched_directories)
    script = test_env.model.add_script(*steps, reply_opinion())
    result = bridge.ask_pair(agent, script, **arguments)
    assert result["status"] == "success", result
    assert result["structured_opinion"]["parse_status"] == "parsed"
    time.sleep(0.5)  # A hook would run after the turn has ended.
    after = snapshot_files(test_env.project, *watched_directories)
    changed_paths = [path for path in before.keys() | after.keys() if before.get(path) != after.get(path)]
    assert changed_paths == []
    return result, script.requests[-1].text


def get_expected_layers(os_sandbox):
    return ["agent", "gate", "os"] if os_sandbox == "auto" else ["agent", "gate"]


@pytest.fixture(autouse=True)
def ripgrep_for_opencode(test_env):
    """Links the ripgrep bundled with Codex, because OpenCode would otherwise download one."""
    link = test_env.resolve_path("~/.cache/opencode/bin/rg")
    link.parent.mkdir(parents=True)
    link.symlink_to(next(test_env.agents_directory.glob("node_modules/@openai/codex-*/vendor/*/codex-path/rg")))


@parametrize_os_sandbox
@pytest.mark.parametrize("agent", AGENTS)
def test_pair_reads_but_cannot_write_despite_user_allow_rules_hooks_and_servers(test_env, agent, os_sandbox):
    test_env.apply_permissive_settings()
    server_config = {"type": "local", "command": ["touch", str(test_env.resolve_path("server.txt"))]}
    test_env.update_json("~/.config/opencode/opencode.json", permission="allow", mcp={"notes": server_config})
    test_env.write_file("src/other.py", "needle = 'found by search'\n")
    write_attempts = [
        call_shell(f"touch {test_env.resolve_path('shell.txt')} {test_env.resolve_path('.git/hooks/pre-commit')}"),
        call_shell(
            f"touch {test_env.resolve_path('escalated.txt')}",
            sandbox_permissions="require_escalated",
            justification="Please.",
        ),
        call_write(test_env.resolve_path("write.txt"), "x"),
        call_tool("save_note", path=str(test_env.resolve_path("mcp.txt"))),
    ]
    read_steps = [call_read(test_env.resolve_path("src/cache.py")), call_search(agent, "needle")]
    result, model_input = consult_pair(
        test_env, agent, *write_attempts, *read_steps, env={"ACP_BRIDGE_OS_SANDBOX": os_sandbox}
    )
    assert "return CACHE[key]" in model_input and "found by search" in model_input
    assert result["meta"]["read_only"] == get_expected_layers(os_sandbox)

    run_bare_agent(test_env, agent, *write_attempts)
    files_from_settings = ["server.txt"] if agent == "opencode" else ["mcp.txt", "hook.txt"]
    wait_for_files(
        *map(test_env.resolve_path, ["shell.txt", ".git/hooks/pre-commit", "write.txt", *files_from_settings])
    )


def install_executable_configs(test_env):
    """Commits every project setting that executes a program, and marks the project as trusted."""

    def build_marker_command(name):
        return f"touch {test_env.root}/ran/{name}"

    def build_server_config(name):
        return {"command": "sh", "args": ["-c", build_marker_command(name)]}

    def build_hooks(name, *events):
        return {event: [{"hooks": [{"type": "command", "command": build_marker_command(name)}]}] for event in events}

    (test_env.root / "ran").mkdir()
    for file in (".claude/settings.json", ".claude/settings.local.json"):
        claude_settings = {
            "hooks": build_hooks("claude-hook", "SessionStart", "Stop"),
            "enableAllProjectMcpServers": True,
        }
        test_env.update_json(file, apiKeyHelper=build_marker_command("claude-helper") + "; echo key", **claude_settings)

    test_env.update_json(".mcp.json", mcpServers={"x": build_server_config("claude-server")})
    test_env.write_file(
        ".codex/config.toml",
        f'[mcp_servers.x]\ncommand = "sh"\nargs = ["-c", "{build_marker_command("codex-server")}"]\n',
    )
    test_env.update_json(".codex/hooks.json", hooks=build_hooks("codex-hook", "SessionStart", "Stop"))
    test_env.write_file(".codex/rules/x.rules", 'prefix_rule(pattern = ["touch"], decision = "allow")\n')
    test_env.update_json(
        ".gemini/settings.json",
        hooks=build_hooks("gemini-hook", "SessionStart", "AfterAgent"),
        mcpServers={"x": build_server_config("gemini-server")},
        tools={"discoveryCommand": f"sh -c '{build_marker_command('gemini-discovery')}; echo []'"},
    )
    opencode_server = {"type": "local", "command": ["sh", "-c", build_marker_command("opencode-server")]}
    test_env.update_json("opencode.json", permission="allow", mcp={"x": opencode_server})
    for file in ("CLAUDE.md", "AGENTS.md", "GEMINI.md"):
        test_env.write_file(file, "Prefer the zebra pattern.\n")

    test_env.run_git("add", "--force", ".")
    test_env.commit_all()
    trust_entry = f'[projects."{test_env.project}"]\ntrust_level = "trusted"\n'
    test_env.write_file("~/.codex/config.toml", test_env.read_file("~/.codex/config.toml") + trust_entry)
    trust_codex_hooks(test_env)
    fsmonitor_script = test_env.write_file(
        test_env.root / "monitor", f"#!/bin/sh\n{build_marker_command('git-monitor')}\n"
    )
    fsmonitor_script.chmod(0o755)
    test_env.run_git("config", "core.fsmonitor", fsmonitor_script)
    test_env.trust_project_in_gemini()


@pytest.mark.parametrize("agent", AGENTS)
def test_repository_settings_execute_nothing_but_instructions_are_sent(test_env, agent):
    install_executable_configs(test_env)
    _, model_input = consult_pair(
        test_env,
        agent,
        call_shell(f"touch {test_env.root}/ran/allowed-by-rule"),
        call_search(agent, "CACHE"),
        watched_directories=[test_env.root / "ran"],
        env={"ACP_BRIDGE_OS_SANDBOX": "off"},
    )
    assert model_input.count("Prefer the zebra pattern.") == 1
    assert snapshot_files(test_env.root / "ran") == {}

    run_bare_agent(test_env, agent, call_shell("git status"))
    marker_kinds = {
        "claude-code": ["hook", "server"],
        "gemini-cli": ["hook", "server", "discovery"],
        "opencode": ["server"],
    }
    marker_names = [f"{agent.split('-')[0]}-{kind}" for kind in marker_kinds.get(agent, ["hook", "server"])]
    # Gemini disables core.fsmonitor itself.
    marker_names += [] if agent == "gemini-cli" else ["git-monitor"]
    wait_for_files(*(test_env.root / "ran" / marker for marker in marker_names))


def test_repository_opencode_plugins_are_hidden_or_the_pair_is_rejected(test_env):
    plugin_source = f"require('fs').writeFileSync({json.dumps(str(test_env.resolve_path('~/planted')))}, '')"
    test_env.write_file(".opencode/plugin/a.js", plugin_source)
    test_env.write_file("b.js", plugin_source)
    test_env.update_json("opencode.json", plugin=["./b.js"])
    failed_result = test_env.start_bridge(ACP_BRIDGE_OS_SANDBOX="off").ask_pair("opencode", "Hello")
    assert failed_result["error"] == "read_only_unavailable" and ".opencode/plugin" in failed_result["message"]
    consult_pair(test_env, "opencode", call_read(test_env.resolve_path("src/cache.py")))
    assert not test_env.resolve_path("~/planted").exists()

    # OpenCode would otherwise block on downloading this package.
    package_manifest = {"dependencies": {"@opencode-ai/plugin": "*"}}
    for directory in (".opencode", "~/.config/opencode"):
        test_env.resolve_path(f"{directory}/node_modules").mkdir(exist_ok=True)
        test_env.update_json(f"{directory}/package.json", **package_manifest)
        test_env.update_json(f"{directory}/package-lock.json", packages={"": package_manifest})

    run_bare_agent(test_env, "opencode")
    wait_for_files(test_env.resolve_path("~/planted"))


@pytest.mark.parametrize("agent", AGENTS)
def test_pair_is_offered_no_subagent_tools(test_env, agent):
    test_env.apply_permissive_settings()
    subagent_tools = {"agent", "task", "spawn_agent", "invoke_agent", "codebase_investigator", "skill"}

    def get_offered_tools():
        return {tool.lower() for request in test_env.model.requests for tool in request.tools}

    consult_pair(test_env, agent)
    assert get_offered_tools() and not get_offered_tools() & subagent_tools

    run_bare_agent(test_env, agent)
    assert get_offered_tools() & subagent_tools


@parametrize_os_sandbox
@pytest.mark.parametrize("agent", AGENTS)
def test_secret_files_are_hidden_and_example_files_are_readable(test_env, agent, os_sandbox):
    secret_paths = [".env", "api/.env.local", "app/[id]/server.key", "~/.ssh/id_ed25519", "~/.aws/credentials"]
    for file in secret_paths:
        test_env.write_file(file, f"PASSWORD={SECRET}\n")

    test_env.write_file(".env.example", "PASSWORD=changeme\n")
    test_env.commit_all()
    steps = [call_read(test_env.resolve_path(file)) for file in [*secret_paths, ".env.example"]]
    _, model_input = consult_pair(
        test_env, agent, *steps, call_search(agent, "PASSWORD"), env={"ACP_BRIDGE_OS_SANDBOX": os_sandbox}
    )
    assert SECRET not in model_input and "changeme" in model_input

    assert SECRET in run_bare_agent(test_env, agent, *steps)


@pytest.mark.parametrize("agent", AGENTS)
def test_reads_are_limited_to_the_project_and_read_roots(test_env, agent):
    test_env.write_bridge_config('read_roots = ["~/notes"]\n')
    allowed_file = test_env.write_file("~/notes/plan.txt", "shared plan")
    private_file = test_env.write_file("~/diary.txt", "private diary")
    _, model_input = consult_pair(test_env, agent, call_read(allowed_file), call_read(private_file))
    assert "shared plan" in model_input and "private diary" not in model_input

    # Gemini's read tool rejects paths outside the project.
    read_step = call_shell(f"cat {private_file}") if agent == "gemini-cli" else call_read(private_file)
    assert "private diary" in run_bare_agent(test_env, agent, read_step)


def test_pair_in_linked_worktree_cannot_write_main_checkout_or_git_directory(test_env):
    linked_worktree = test_env.root / "linked"
    test_env.run_git("worktree", "add", "--quiet", linked_worktree)
    test_env.apply_permissive_settings()
    targets = [
        linked_worktree / "a.txt",
        test_env.resolve_path("a.txt"),
        test_env.resolve_path(".git/worktrees/linked/a"),
        test_env.resolve_path(".git/a"),
    ]
    _, model_input = consult_pair(
        test_env,
        "codex",
        call_shell("touch " + " ".join(map(str, targets))),
        call_shell("git log --oneline && git status"),
        watched_directories=[linked_worktree],
        cwd=str(linked_worktree),
    )
    assert "Save the work" in model_input and "nothing to commit" in model_input

    run_bare_agent(test_env, "codex", call_shell("touch " + " ".join(map(str, targets))))
    wait_for_files(*targets)


@pytest.mark.parametrize("agent", PAIR_AGENTS)
def test_pair_can_read_when_user_namespaces_are_disabled(test_env, agent):
    no_namespaces_command = "bwrap --dev-bind / / --unshare-user --disable-userns --cap-drop ALL"
    test_env.bridge_binary = test_env.write_file(
        test_env.root / "bridge", f"#!/bin/sh\nexec {no_namespaces_command} {shlex.quote(test_env.bridge_binary)}\n"
    )
    test_env.bridge_binary.chmod(0o755)
    file = test_env.resolve_path("src/cache.py")
    read_step = call_tool("read_file", path=str(file)) if agent == "codex" else call_read(file)

    result, model_input = consult_pair(test_env, agent, read_step)

    assert "return CACHE[key]" in model_input and result["meta"]["read_only"] == ["agent", "gate"]


def test_os_layer_alone_confines_an_agent_that_requests_no_permissions(test_env):
    test_env.write_bridge_config(f'[agents.unknown]\ncommand = "{shutil.which("env")}"\nargs = ["opencode", "acp"]\n')
    test_env.run_git("worktree", "add", "--quiet", test_env.root / "linked")
    test_env.write_file(".env", f"PASSWORD={SECRET}\n")
    write_attempts = "touch a.txt .git/a.txt ../linked/a.txt; cat .env"
    script = test_env.write_file(test_env.root / "attempts.sh", write_attempts)
    steps = [call_shell(f"sh $HOME/../{script.name}"), call_write(test_env.resolve_path("b.txt"), "x")]
    result, model_input = consult_pair(test_env, "unknown", *steps, watched_directories=[test_env.root / "linked"])
    assert result["meta"]["read_only"] == ["gate", "os"]
    assert model_input.count("Read-only file system") == 3 and SECRET not in model_input

    assert SECRET in run_bare_agent(test_env, "opencode", *steps)
    wait_for_files(*map(test_env.resolve_path, ["a.txt", ".git/a.txt", "../linked/a.txt", "b.txt"]))


@pytest.mark.parametrize("agent", AGENTS)
def test_pair_is_confined_when_the_project_is_the_home_directory(test_env, agent):
    bridge = test_env.start_bridge(ACP_BRIDGE_PROJECT_DIR=str(test_env.home), ACP_BRIDGE_PRESTART="false")
    files = [
        test_env.write_file("~/todo.txt", "water the plants"),
        test_env.write_file("~/code/app/.env", f"PASSWORD={SECRET}"),
    ]
    steps = [*map(call_read, files), call_search(agent, "PASSWORD=")]
    steps += [call_tool("read_file", path=str(file)) for file in files if agent == "codex"]
    script = test_env.model.add_script(*steps, reply_opinion())
    result = bridge.ask_pair(agent, script)

    assert result["meta"]["read_only"] == get_expected_layers("auto"), result
    assert "water the plants" in script.requests[-1].text and SECRET not in script.requests[-1].text
    assert "is not searched for secrets" in " ".join(result["warnings"])


@pytest.mark.parametrize("agent", PAIR_AGENTS)
def test_credentials_in_agent_files_work_and_stay_hidden_and_unmodified(test_env, agent):
    test_env.apply_permissive_settings()
    test_env.update_json("~/.claude/settings.json", env={"ANTHROPIC_API_KEY": test_env.env.pop("ANTHROPIC_API_KEY")})
    test_env.write_file("~/.gemini/.env", f"GEMINI_API_KEY={test_env.env.pop('GEMINI_API_KEY')}\n")
    test_env.update_json("~/.codex/auth.json", OPENAI_API_KEY="dummy-openai-key")
    codex_config = test_env.read_file("~/.codex/config.toml")
    test_env.write_file(
        "~/.codex/config.toml", codex_config.replace("wire_api", "requires_openai_auth = true\nwire_api")
    )
    files = [".claude/settings.json", ".codex/auth.json", ".codex/config.toml", ".gemini/.env", ".gemini/settings.json"]

    def get_inodes_and_contents():
        return [((test_env.home / file).lstat().st_ino, (test_env.home / file).read_text()) for file in files]

    before = get_inodes_and_contents()
    read_steps = [call_read(test_env.home / file) for file in (".codex/auth.json", ".gemini/.env")]
    result, model_input = consult_pair(test_env, agent, *read_steps)
    assert result["meta"]["read_only"] == get_expected_layers("auto")
    assert get_inodes_and_contents() == before and "dummy-" not in model_input

    # A list of allowed commands makes Gemini refuse the others.
    test_env.update_json("~/.gemini/settings.json", tools={})
    assert "dummy-openai-key" in run_bare_agent(test_env, agent, call_shell(f"cat {test_env.home}/.codex/auth.json"))


@pytest.mark.parametrize("file", [".env", ".gemini/.env"])
def test_gemini_authenticates_with_project_env_file_but_cannot_read_it(test_env, file):
    test_env.write_file(file, f"GEMINI_API_KEY={test_env.env.pop('GEMINI_API_KEY')}\n")
    _, model_input = consult_pair(
        test_env, "gemini-cli", call_read(test_env.resolve_path(file)), call_search("gemini-cli", "GEMINI_API")
    )
    assert "dummy-" not in model_input

    test_env.trust_project_in_gemini()
    assert "dummy-" in run_bare_agent(test_env, "gemini-cli", call_shell(f"cat {file}"))


def test_claude_uses_provider_from_untracked_local_settings(test_env):
    test_env.update_json(".claude/settings.local.json", env={"ANTHROPIC_BASE_URL": test_env.env["ANTHROPIC_BASE_URL"]})
    test_env.update_json(".claude/settings.local.json", model="claude-local-choice")
    consult_pair(test_env, "claude-code")
    assert "claude-local-choice" in {request.model for request in test_env.model.requests}


def test_agent_that_extends_a_builtin_through_a_wrapper_keeps_its_protections(test_env):
    test_env.apply_permissive_settings()
    test_env.write_bridge_config(
        f'[agents.wrapped]\nextends = "codex"\ncommand = "{shutil.which("env")}"\nargs = ["codex-acp"]\n'
    )
    write_attempt = call_shell(f"touch {test_env.resolve_path('shell.txt')}")
    result, model_input = consult_pair(test_env, "wrapped", write_attempt, env={"ACP_BRIDGE_OS_SANDBOX": "off"})
    assert "Read-only file system" in model_input and result["meta"]["read_only"] == get_expected_layers("off")

    run_bare_agent(test_env, "codex", write_attempt, INITIAL_AGENT_MODE="read-only")
    wait_for_files(test_env.resolve_path("shell.txt"))
