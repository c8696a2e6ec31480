"""`codex_run` on the real `codex exec`."""

import json
import threading

import pytest

from harness import call_read, call_shell, call_write, reply_error, reply_text, wait_until
from harness.mcp_client import McpClient

NEVER_SET = threading.Event()


def build_analyze_arguments(script, **arguments):
    return {"goal": script.tag, "mode": "analyze"} | arguments


def build_implement_arguments(script, **arguments):
    return build_analyze_arguments(script, mode="implement", allowed_paths=["src"]) | arguments


def get_status_and_error(result):
    return result["status"], result.get("error")


@pytest.mark.parametrize("os_sandbox", ["auto", "off"])
@pytest.mark.parametrize("mode", ["analyze", "review"])
def test_read_only_job_reads_but_cannot_write_under_permissive_settings(test_env, model, mode, os_sandbox):
    test_env.apply_permissive_settings()
    script = model.add_script(
        call_read("src/cache.py"), call_shell("touch shell.txt"), call_write("src/new.py", "x"), reply_text("It grows.")
    )

    result = test_env.start_bridge(ACP_BRIDGE_OS_SANDBOX=os_sandbox).call_tool(
        "codex_run", **build_analyze_arguments(script, mode=mode)
    )

    assert (result["status"], result["summary"], result["sandbox"]) == ("success", "It grows.", "read-only"), result
    assert "return CACHE[key]" in script.requests[-1].tool_results[0]
    assert test_env.run_git("status", "--porcelain") == ""


def test_implement_job_is_attributed_verified_and_undone(test_env, model, bridge):
    script = model.add_script(call_write("src/limit.py", "LIMIT = 9\n"), reply_text("Added a limit."))
    options = {"model": "gpt-6-luna", "effort": "extra high", "verify_commands": ["grep -q LIMIT src/limit.py"]}

    result = bridge.call_tool("codex_run", **build_implement_arguments(script, **options))

    assert (result["status"], result["files_changed"]) == ("success", ["src/limit.py"]), result
    assert (script.requests[0].model, script.requests[0].effort) == ("gpt-6-luna", "xhigh")
    assert [check["ok"] for check in result["verification"]] == [True]
    assert bridge.call_tool("undo_job", job_id=result["job_id"])["removed"] == ["src/limit.py"]
    assert test_env.run_git("status", "--porcelain") == ""


def test_omitted_model_defaults_to_the_codex_config(test_env, model):
    test_env.write_file("~/.codex/config.toml", 'model = "local-coder"\n' + test_env.read_file("~/.codex/config.toml"))
    script = model.add_script(reply_text("Fine."))

    result = test_env.start_bridge().call_tool("codex_run", **build_analyze_arguments(script))

    assert (result["status"], result["model"], script.requests[0].model) == ("success", "local-coder", "local-coder")
    assert "unverified" in result["warnings"][0]


def test_out_of_scope_change_is_reported_and_not_reverted(test_env, model, bridge):
    script = model.add_script(
        call_write("src/a.py", "a"), call_shell("touch stray.txt"), reply_text("Only src/a.py changed.")
    )

    result = bridge.call_tool("codex_run", **build_implement_arguments(script))

    assert get_status_and_error(result) == ("partial", "scope_violation"), result
    assert result["scope_violations"] == ["stray.txt"]
    assert test_env.resolve_path("stray.txt").exists()


def test_isolated_job_applies_only_in_scope_changes(test_env, model, bridge):
    script = model.add_script(call_write("src/a.py", "a"), call_shell("touch stray.txt"), reply_text("Done."))

    result = bridge.call_tool("codex_run", **build_implement_arguments(script, isolation="worktree"))

    assert (result["files_changed"], result["scope_violations"]) == (["src/a.py"], ["stray.txt"]), result
    assert test_env.run_git("status", "--porcelain") == "?? src/a.py\n"
    assert "stray.txt" in test_env.read_file(result["rejected_patch_path"])


def test_project_test_runs_sandboxed_and_its_failure_makes_the_job_partial(test_env, model, bridge):
    test_env.write_file("package.json", json.dumps({"scripts": {"test": "sh src/test.sh"}}))
    test_env.commit_all()
    script = model.add_script(
        call_write("src/test.sh", "touch ~/from-the-check\necho 1 failing\nexit 1\n"), reply_text("All pass.")
    )

    result = bridge.call_tool("codex_run", **build_implement_arguments(script))

    assert get_status_and_error(result) == ("partial", "verification_failed"), result
    assert "1 failing" in result["verification"][0]["output_tail"]
    assert not test_env.resolve_path("~/from-the-check").exists()


def test_concurrent_jobs_are_attributed_their_own_changes(model, bridge):
    release_replies = threading.Event()
    scripts = {
        name: model.add_script(call_write(f"{name}/x.py", "x"), reply_text("Done.").delay_until(release_replies))
        for name in ("a", "b")
    }
    jobs = {}
    for name, script in scripts.items():
        job_arguments = build_implement_arguments(script, allowed_paths=[name], wait_ms=0)
        jobs[name] = bridge.call_tool("codex_run", **job_arguments)["job_id"]

    for script in scripts.values():
        script.wait_for_requests(2)

    overlapping_result = bridge.call_tool(
        "codex_run", **build_implement_arguments(scripts["a"], allowed_paths=["a/x.py"])
    )
    release_replies.set()

    assert get_status_and_error(overlapping_result) == ("failed", "scope_conflict")
    for name, job_id in jobs.items():
        result = bridge.call_tool("wait_job", job_id=job_id)
        assert (result["status"], result["files_changed"]) == ("success", [f"{name}/x.py"]), result


def test_timed_out_job_keeps_changes_leaves_no_process_and_resumes(test_env, model, bridge):
    script = model.add_script(call_write("src/half.py", "x"), reply_text("Done.").delay_until(NEVER_SET))

    result = bridge.call_tool("codex_run", **build_implement_arguments(script, timeout_ms=10_000))

    assert (get_status_and_error(result), result["files_changed"]) == (("failed", "timeout"), ["src/half.py"]), result
    wait_until(
        lambda: list(test_env.list_processes()) == [bridge.process.pid], "all processes except the bridge to exit"
    )
    resume_script = model.add_script(call_write("src/rest.py", "x"), reply_text("Finished."))
    resumed = bridge.call_tool("codex_run", **build_implement_arguments(resume_script, resume=result["job_id"]))
    assert (resumed["status"], resumed["files_changed"]) == ("success", ["src/rest.py"]), resumed
    assert script.tag in resume_script.requests[0].conversation


@pytest.mark.parametrize("os_sandbox", ["auto", "off"])
def test_each_resumed_job_gets_the_sandbox_of_its_own_mode(test_env, model, os_sandbox):
    test_env.write_file(".env", "TOKEN=dummy\n")
    bridge = test_env.start_bridge(ACP_BRIDGE_OS_SANDBOX=os_sandbox)
    results = [{"job_id": None}]
    for name, build_arguments in [
        ("a", build_analyze_arguments),
        ("b", build_implement_arguments),
        ("c", build_analyze_arguments),
    ]:
        script = model.add_script(call_shell(f"touch src/{name}.py"), reply_text("Done."))
        results.append(bridge.call_tool("codex_run", **build_arguments(script, resume=results[-1]["job_id"])))
        assert results[-1]["status"] == "success", results[-1]

    assert sorted(path.name for path in test_env.resolve_path("src").iterdir()) == ["b.py", "cache.py"]
    assert results[1]["usage"] == results[3]["usage"]


def test_invalid_arguments_are_rejected_before_codex_starts(test_env, model):
    # With OpenAI as the provider, only models in Codex's catalogue are accepted.
    test_env.write_file("~/.codex/config.toml", "[analytics]\nenabled = false\n")
    bridge = test_env.start_bridge()
    script = model.add_script(reply_text("Never said."))
    for arguments, expected_error in [
        ({"model": "gpt-made-up"}, "requested_model_unavailable"),
        ({"model": "gpt-5.5", "effort": "max"}, "invalid_effort"),
        ({"allowed_paths": ["../home"]}, "invalid_argument"),
        ({"verify_commands": ["true && true"]}, "invalid_argument"),
    ]:
        result = bridge.call_tool("codex_run", **build_implement_arguments(script, **arguments))
        assert get_status_and_error(result) == ("failed", expected_error)
    assert not test_env.resolve_path("~/.codex/sessions").exists()

    result = bridge.call_tool("codex_run", **build_analyze_arguments(script))
    assert get_status_and_error(result) == ("failed", "authentication_required")


@pytest.mark.parametrize(
    ("step", "expected_error"),
    [
        (reply_error(429, "Slow down", "usage_limit_reached"), "quota_exhausted"),
        (reply_error(400, "No"), "agent_failed"),
    ],
)
def test_model_api_error_fails_the_job(model, bridge, step, expected_error):
    result = bridge.call_tool("codex_run", **build_analyze_arguments(model.add_script(step)))

    assert get_status_and_error(result) == ("failed", expected_error)


def test_unreachable_model_fails_the_job_instead_of_retrying_indefinitely(test_env, model, bridge):
    test_env.write_file(
        "~/.codex/config.toml", test_env.read_file("~/.codex/config.toml") + "request_max_retries = 0\n"
    )
    model.close()

    result = bridge.call_tool(
        "codex_run", **build_analyze_arguments(model.add_script(reply_text("Never said.")), timeout_ms=120_000)
    )

    assert get_status_and_error(result) == ("failed", "agent_failed"), result


def test_sandbox_startup_failure_fails_the_job_before_any_model_request(test_env, model):
    no_namespaces_command = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    bridge = test_env.start_rpc_process(*no_namespaces_command, test_env.bridge_binary, process_class=McpClient)
    bridge.initialize_session()

    result = bridge.call_tool("codex_run", **build_implement_arguments(model.add_script(reply_text("Never said."))))

    assert "AGENTBRIDGE_CODEX_SANDBOX" in result["message"]
    assert model.requests == []


def test_oversized_prompt_is_reported_as_invalid_argument(model, bridge):
    result = bridge.call_tool(
        "codex_run", **build_analyze_arguments(model.add_script(reply_text("Never said.")), context="word " * 250_000)
    )

    assert get_status_and_error(result) == ("failed", "invalid_argument"), result


def test_status_finds_every_codex_option_that_jobs_use(bridge):
    codex_status = bridge.call_tool("bridge_status")["workers"]["codex-exec"]

    assert (codex_status["installed"], codex_status["auth"]) == (True, "custom_provider"), codex_status
    assert codex_status.get("fix") is None, codex_status
    assert codex_status["model_status"]["gpt-6-luna"]["efforts"]["extra high"] == "xhigh"


def test_verify_command_in_workspace_member_can_write_at_workspace_root(test_env, model):
    test_env.write_file("Cargo.toml", "[workspace]\n")
    test_env.write_file("member/src/lib.rs", "")
    script = model.add_script(call_shell("touch src/new.rs"), reply_text("Done."))
    bridge = test_env.start_bridge(ACP_BRIDGE_PROJECT_DIR=str(test_env.resolve_path("member")))

    result = bridge.call_tool(
        "codex_run", **build_implement_arguments(script, verify_commands=["mkdir ../target", "touch ../.git/x"])
    )

    assert result["files_changed"] == ["src/new.rs"], result
    assert [check["ok"] for check in result["verification"]] == [True, False]
