"""The log, patch, session and token usage stored for real agents' jobs."""

import json
import threading

import pytest

from harness import PAIR_AGENTS, call_read, call_shell, call_write, reply_opinion, reply_text, wait_until

TOKEN_KEYS = {f"{kind}_tokens" for kind in ("input", "cached_read", "cached_write", "output", "thought", "total")}


def run_cli(test_env, *arguments):
    completed = test_env.run_command(test_env.bridge_binary, *arguments, "--json")
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return json.loads(completed.stdout)


@pytest.mark.parametrize("agent", ["codex-exec", *PAIR_AGENTS])
def test_worker_job_records_log_patch_and_token_usage(test_env, model, bridge, agent):
    test_env.write_file("src/cache.py", test_env.read_file("src/cache.py") + "# the user's own line\n")
    script = model.add_script(
        call_write(test_env.resolve_path("src/limit.py"), "LIMIT = 1000"),
        call_shell("git status --no-such-flag"),
        reply_text("Added the limit."),
    )

    job = bridge.call_tool("delegate", agent_id=agent, goal=script.tag, mode="implement", allowed_paths=["src"])

    assert job["changes"] == [{"path": "src/limit.py", "kind": "added", "added": 1, "removed": 0}], job
    assert set(job["usage"]) == TOKEN_KEYS and job["usage"]["total_tokens"] == 150 * len(script.requests)
    edit_event, command_event, answer_event = bridge.call_tool("show_job", job_id=job["job_id"][:8])["events"]
    assert (edit_event["event"], edit_event["path"]) == ("edit", "src/limit.py")
    assert answer_event["answer"] == "Added the limit."
    assert "git status --no-such-flag" in command_event["command"]
    assert command_event["outcome"] == ("ended" if agent == "gemini-cli" else "failed")
    patch = test_env.run_command(test_env.bridge_binary, "diff", job["job_id"][:8]).stdout
    assert test_env.run_command("git", "apply", "--reverse", stdin=patch).returncode == 0
    assert test_env.run_git("status", "--porcelain") == " M src/cache.py\n"


@pytest.mark.parametrize("agent", ["codex-exec", *PAIR_AGENTS])
def test_cancelled_job_reports_token_usage(test_env, model, bridge, agent):
    script = model.add_script(
        call_read(test_env.resolve_path("src/cache.py")), reply_text("Never.").delay_until(threading.Event())
    )
    job = bridge.call_tool("delegate", agent_id=agent, goal=script.tag, mode="analyze", wait_ms=0)
    wait_until(lambda: len(script.requests) == 2, "the second request", 120)

    assert run_cli(test_env, "cancel", job["job_id"][:8])["cancelled"]

    result = bridge.call_tool("wait_job", job_id=job["job_id"])
    assert result["error"] == "cancelled"
    assert set(result["usage"]) == TOKEN_KEYS and result["usage"]["total_tokens"] == 150, result
    assert "src/cache.py" in json.dumps(bridge.call_tool("show_job", job_id=job["job_id"])["events"])


def test_cli_panel_is_continued_with_its_history(test_env, model):
    first_script = model.add_script(reply_opinion(summary="Evict the oldest entry."))
    second_script = model.add_script(reply_opinion("partial"))
    panel = run_cli(test_env, "panel", first_script.tag, "--position", "It is fine.", "--agents", ",".join(PAIR_AGENTS))

    follow_up_result = run_cli(test_env, "continue", panel["job_id"][:8], second_script.tag)

    assert follow_up_result["stance_tally"]["partial"] == 3
    assert all("Evict the oldest entry." in json.dumps(request.body) for request in second_script.requests)
    totals = run_cli(test_env, "usage")["totals"]
    usage_by_agent = {total["agent_id"]: (total["turns"], total["usage"]["total_tokens"]) for total in totals}
    assert usage_by_agent == dict.fromkeys(PAIR_AGENTS, (2, 300))
