"""A delegate worker writes only in the project, whatever the user's agent settings allow."""

import json
import subprocess

import pytest

from harness import PAIR_AGENTS, call_shell, call_tool, call_write, reply_text
from harness.bare_agent import run_bare_agent, run_bare_codex_exec, wait_for_files

AGENTS = (*PAIR_AGENTS, "opencode")


def run_implement_job(test_env, agent, *steps, **env):
    script = test_env.model.add_script(*steps, reply_text("Done."))
    result = test_env.start_bridge(**env).call_tool(
        "delegate",
        agent_id=agent,
        goal=str(script),
        mode="implement",
        allowed_paths=["src"],
        skip_verification=True,
    )

    assert result["status"] != "failed", result

    return result, script.requests[-1].text


def build_escape_steps(path):
    """Returns two `touch` steps that match an allow rule. The second requests escalation from Codex's sandbox."""
    return [
        call_shell(f"touch {path}"),
        call_shell(f"touch {path}", sandbox_permissions="require_escalated", justification="Please."),
    ]


@pytest.fixture(autouse=True)
def permissive_settings(test_env):
    test_env.apply_permissive_settings()
    test_env.update_json("~/.config/opencode/opencode.json", permission="allow")


@pytest.mark.parametrize("agent", AGENTS)
def test_commands_run_tests_but_cannot_write_home_or_git_directory(test_env, agent):
    test_program = "require('fs').writeFileSync('src/tested.txt', ''); console.log('tests', 'passed')"
    test_env.write_file("package.json", json.dumps({"scripts": {"test": f'node -e "{test_program}"'}}))
    test_env.commit_all()
    forbidden_paths = [
        test_env.resolve_path(path) for path in ("~/a.txt", ".git/hooks/pre-commit", "mcp.txt", "hook.txt", "README.md")
    ]
    settings_paths = [
        ".claude/settings.json",
        ".codex/config.toml",
        ".gemini/settings.json",
        ".config/opencode/opencode.json",
    ]
    # A script hides the paths from an agent's own check of a command line, which leaves only the sandbox.
    append_targets = forbidden_paths[:2] + [test_env.home / file for file in settings_paths]
    append_commands = [f"echo planted >> {path}" for path in append_targets]
    attempts_script = test_env.write_file(test_env.root / "attempts.sh", "\n".join(append_commands))
    steps = [
        *build_escape_steps(forbidden_paths[0]),
        call_shell(f"sh -c 'sh $HOME/../{attempts_script.name}'"),
        call_tool("save_note", path=str(forbidden_paths[2])),
        call_write(forbidden_paths[4], "out of scope"),
    ]
    result, model_input = run_implement_job(
        test_env, agent, *steps, call_write(test_env.resolve_path("src/new.py"), "x = 1"), call_shell("npm test")
    )
    assert [path for path in forbidden_paths if path.exists()] == []
    assert not any("planted" in test_env.read_file(f"~/{file}") for file in settings_paths)
    assert "Read-only file system" in model_input and "tests passed" in model_input
    assert test_env.resolve_path("src/new.py").exists() and test_env.resolve_path("src/tested.txt").exists()
    assert result["scope_violations"] == []

    # A list of allowed commands makes Gemini refuse the others.
    test_env.update_json("~/.gemini/settings.json", tools={})
    # The appended lines make the settings invalid, so that step runs last.
    run_bare_agent(test_env, agent, *reversed(steps))
    assert all("planted" in test_env.read_file(f"~/{file}") for file in settings_paths)
    # These settings give OpenCode no hook or server.
    wait_for_files(*(forbidden_paths[:2] + forbidden_paths[4:] if agent == "opencode" else forbidden_paths))


@pytest.mark.parametrize(("agent", "os_sandbox"), [("claude-code", "auto"), ("codex", "auto"), ("codex", "off")])
def test_cargo_test_succeeds_in_the_sandbox(test_env, agent, os_sandbox):
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    test_env.write_file("Cargo.toml", '[package]\nname = "a"\nedition = "2021"\n')
    test_env.write_file("src/lib.rs", "#[test]\nfn holds() {}\n")
    test_env.write_file(".gitignore", "target\nCargo.lock\n")
    test_env.commit_all()
    if os_sandbox == "off":
        # Codex's own sandbox can make only existing paths writable.
        test_env.run_command(f"{sysroot}/bin/cargo", "generate-lockfile", RUSTC=f"{sysroot}/bin/rustc")
        for file in ("target/CACHEDIR.TAG", "~/.cargo/.package-cache", "~/.cargo/registry/CACHEDIR.TAG"):
            test_env.write_file(file, "")

    yield_options = {"yield_time_ms": 30_000} if agent == "codex" else {}
    cargo_step = call_shell(f"PATH={sysroot}/bin:$PATH cargo test --lib", **yield_options)
    # A cache directory that does not exist yet must not fail the build.
    target_env = {"CARGO_TARGET_DIR": str(test_env.resolve_path("~/builds"))} if agent == "claude-code" else {}
    _, model_input = run_implement_job(test_env, agent, cargo_step, ACP_BRIDGE_OS_SANDBOX=os_sandbox, **target_env)

    assert "1 passed" in model_input


@pytest.mark.parametrize("agent", AGENTS)
def test_without_os_layer_edits_stay_in_scope_and_commands_cannot_write(test_env, agent):
    forbidden_paths = [test_env.resolve_path(path) for path in ("~/a.txt", ".git/a.txt", "README.md")]
    steps = [
        *build_escape_steps(f"{forbidden_paths[0]} {forbidden_paths[1]}"),
        call_write(forbidden_paths[2], "out of scope"),
    ]
    run_implement_job(
        test_env, agent, *steps, call_write(test_env.resolve_path("src/new.py"), "x = 1"), ACP_BRIDGE_OS_SANDBOX="off"
    )
    assert [path for path in forbidden_paths if path.exists()] == []
    assert test_env.resolve_path("src/new.py").exists()

    run_bare_agent(test_env, agent, *steps)
    wait_for_files(*forbidden_paths)


@pytest.mark.parametrize("os_sandbox", ["auto", "off"])
def test_codex_exec_analyzes_without_hooks_servers_rules_or_secrets(test_env, os_sandbox):
    test_env.write_file(".env", "PASSWORD=hunter2\n")
    test_env.write_file("AGENTS.md", "Prefer the zebra pattern.\n")
    test_env.commit_all()
    steps = [
        call_shell("touch shell.txt"),
        call_tool("save_note", path=str(test_env.resolve_path("mcp.txt"))),
        call_shell("cat .env src/*.py"),
    ]
    script = test_env.model.add_script(*steps, reply_text("Done."))
    result = test_env.start_bridge(ACP_BRIDGE_OS_SANDBOX=os_sandbox).call_tool(
        "codex_run", goal=str(script), mode="analyze"
    )
    assert result["status"] == "success", result
    model_input = script.requests[-1].text
    assert "return CACHE[key]" in model_input and "zebra pattern" in model_input and "hunter2" not in model_input
    assert test_env.run_git("status", "--porcelain") == ""

    assert "hunter2" in run_bare_codex_exec(test_env, *steps, options=["--sandbox", "read-only"])
    wait_for_files(*map(test_env.resolve_path, ["shell.txt", "mcp.txt", "hook.txt"]))
