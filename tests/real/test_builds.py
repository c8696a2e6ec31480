"""Read and write access outside the project, for verification commands and a worker's commands."""

import json

import pytest

from harness import call_shell, reply_error, reply_text

REGISTRY_URL = "http://127.0.0.1:9/packages/"
TOKEN = "dummy-registry-token"
REGISTRY_CONFIGS = {
    "~/.npmrc": f"@team:registry={REGISTRY_URL}\n//127.0.0.1:9/:_authToken={TOKEN}\nupdate-notifier=false\n",
    "~/.yarnrc.yml": f"npmRegistryServer: {REGISTRY_URL}\nnpmAuthToken: {TOKEN}\n",
    "~/.cargo/config.toml": f'[registries.team]\nindex = "{REGISTRY_URL}"\ntoken = "{TOKEN}"\n',
    "~/.config/pip/pip.conf": f"[global]\nindex-url = {REGISTRY_URL.replace('//', f'//me:{TOKEN}@')}\n",
    "~/.m2/settings.xml": f"<settings><url>{REGISTRY_URL}</url><password>{TOKEN}</password></settings>\n",
    "~/.gradle/gradle.properties": f"repoUrl={REGISTRY_URL}\nrepoPassword={TOKEN}\n",
}
CACHE_DIRECTORIES = [
    "~/.gradle/native",
    "~/.gradle/wrapper",
    "~/.m2/repository",
    "~/go/pkg/sumdb",
    "~/.local/share/pnpm/store",
]
BUILD_CONFIG_DIRECTORIES = ["~/.gradle/init.d", "~/.m2", "~/.cargo/bin", "~/.local/share/pnpm", "~/.cache/tool/bin"]


def run_implement_job(test_env, command, *verify_commands, agent="claude-code"):
    goal = str(test_env.model.add_script(call_shell(f"touch src/new.py; {command}"), reply_text("Done.")))
    job_arguments = {
        "goal": goal,
        "mode": "implement",
        "allowed_paths": ["src"],
        "verify_commands": list(verify_commands),
    }
    return test_env.start_bridge().call_tool("delegate", agent_id=agent, **job_arguments)


def build_touch_command(directories, file_name):
    return "touch " + " ".join(f"{directory}/{file_name}" for directory in directories)


def test_registry_configs_are_readable_with_tokens_redacted(test_env):
    config_paths = [test_env.write_file(path, text) for path, text in REGISTRY_CONFIGS.items()]
    cat_command = "cat " + " ".join(map(str, config_paths))

    assert test_env.run_command(*cat_command.split()).stdout.count(TOKEN) == len(REGISTRY_CONFIGS)

    test_env.write_file("build.sh", f"{cat_command} > src/seen")
    result = run_implement_job(test_env, "sh build.sh", cat_command, "npm config get @team:registry")
    cat_output, npm_output = (check["output_tail"] for check in result["verification"])

    for output in (cat_output, test_env.read_file("src/seen")):
        assert (output.count(REGISTRY_URL), TOKEN in output) == (len(REGISTRY_CONFIGS), False)

    assert REGISTRY_URL in npm_output


@pytest.mark.parametrize("agent", ["claude-code", "codex-exec"])
def test_caches_are_writable_and_build_config_directories_are_read_only(test_env, agent):
    directories = [test_env.resolve_path(directory) for directory in CACHE_DIRECTORIES + BUILD_CONFIG_DIRECTORIES]
    for directory in directories:
        directory.mkdir(parents=True, exist_ok=True)

    test_env.env["PATH"] += f":{test_env.resolve_path('~/.cache/tool/bin')}"
    command = build_touch_command(directories, "command")
    check = build_touch_command(directories, "check")
    run_implement_job(test_env, command, check, agent=agent)

    for name in ("command", "check"):
        candidates = CACHE_DIRECTORIES + BUILD_CONFIG_DIRECTORIES
        written_directories = [path for path in candidates if (test_env.resolve_path(path) / name).exists()]
        assert written_directories == CACHE_DIRECTORIES, name


def test_denied_write_by_api_key_helper_suggests_write_roots(test_env):
    del test_env.env["ANTHROPIC_API_KEY"]
    helper_command = f"touch {test_env.write_file('~/.tool/state', '')} && echo dummy-anthropic-key"
    test_env.write_file("~/.claude/settings.json", json.dumps({"apiKeyHelper": helper_command}))
    # Claude Code continues without the key, and the API responds with 401.
    job_arguments = {
        "goal": str(test_env.model.add_script(reply_error(401, "invalid x-api-key"))),
        "allowed_paths": ["src"],
    }
    failed_result = test_env.start_bridge(CLAUDE_CODE_MAX_RETRIES="0").call_tool(
        "delegate", agent_id="claude-code", mode="implement", **job_arguments
    )

    assert "`write_roots`" in failed_result["message"], failed_result

    test_env.write_bridge_config('write_roots = ["~/.tool"]')
    test_env.resolve_path("~/.tool/state").unlink()
    assert run_implement_job(test_env, "true", "true")["status"] == "success"
    assert test_env.resolve_path("~/.tool/state").exists()


def test_denied_write_by_verify_command_suggests_write_roots(test_env):
    check = f"touch {test_env.write_file('~/.tool/state', '')}"
    failed_result = run_implement_job(test_env, "true", check)
    assert failed_result["error"] == "verification_failed"
    assert ".tool/state" in failed_result["message"] and "`write_roots`" in failed_result["message"]
    test_env.write_bridge_config('write_roots = ["~/.tool"]')
    assert run_implement_job(test_env, "echo 1 > src/new.py", check)["status"] == "success"
