"""With real agents, undo reverts only the worker's changes, and files outside the checkpoint are read-only."""

import threading
import time

import pytest

from harness import call_shell, call_write, reply_text, wait_until

WORKERS = ("codex-exec", "claude-code", "codex", "gemini-cli")
SHARED_TEXT = "first\n\n\nmiddle\n\n\nlast\n"


def run_implement_job(bridge, worker, script, **arguments):
    defaults = {"agent_id": worker, "goal": script.tag, "mode": "implement", "allowed_paths": ["src"]}
    return bridge.call_tool("delegate", **defaults | arguments)


@pytest.mark.parametrize("worker", WORKERS)
def test_user_edits_during_a_model_request_survive_undo(test_env, model, bridge, worker):
    test_env.write_file("src/shared.txt", SHARED_TEXT)
    test_env.write_file("src/unwanted.txt", "")
    release_reply = threading.Event()
    edits = call_write(test_env.resolve_path("src/new.py"), "x\n"), call_shell("sed -i s/first/worker/ src/shared.txt")
    script = model.add_script(*edits, reply_text("Done.").delay_until(release_reply))
    job = run_implement_job(bridge, worker, script, wait_ms=0)
    wait_until(lambda: len(script.requests) >= 3, "the third model request")
    time.sleep(3)
    test_env.write_file("src/shared.txt", test_env.read_file("src/shared.txt").replace("last", "user"))
    test_env.write_file("NOTES.md", "user\n")
    test_env.resolve_path("src/unwanted.txt").unlink()
    time.sleep(1)
    release_reply.set()

    job = bridge.call_tool("wait_job", job_id=job["job_id"])
    undo_result = bridge.call_tool("undo_job", job_id=job["job_id"])

    assert (job["status"], job["files_changed"]) == ("success", ["src/new.py", "src/shared.txt"]), job
    assert job["other_changes"] == ["NOTES.md", "src/unwanted.txt"]
    assert (undo_result["removed"], undo_result["merged"]) == (["src/new.py"], ["src/shared.txt"]), undo_result
    assert test_env.read_file("src/shared.txt") == SHARED_TEXT.replace("last", "user")


def test_changes_by_unreported_codex_command_are_attributed_to_the_worker(test_env, model, bridge):
    script = model.add_script(
        call_shell("touch src/quiet.py; touch ~/refused"),
        call_write(test_env.resolve_path("src/a.py"), "x\n"),
        reply_text("."),
    )
    job = run_implement_job(bridge, "codex-exec", script)
    assert job["files_changed"] == ["src/a.py", "src/quiet.py"], job


@pytest.mark.parametrize("deleter", ["codex-exec", "claude-code", "check"])
def test_files_outside_the_checkpoint_cannot_be_deleted(test_env, model, bridge, deleter):
    test_env.write_file(".gitignore", "*.db\ndata/\nnode_modules/\n")
    test_env.run_git("init", "--quiet", "src/nested")
    protected_paths = ["src/dev.db", "src/data/set", "src/nested/.git/HEAD"]
    control_paths = ["src/small.db", "src/node_modules/x", "src/nested/file"]
    for path in protected_paths[:2] + control_paths:
        test_env.write_file(path, "x" * (1 if path in control_paths else 40_000_000))

    test_env.write_file(
        "src/destroy.sh", "".join(f"rm -f {path}\n" for path in protected_paths + control_paths) + "true\n"
    )
    if deleter == "check":
        script = model.add_script(call_write(test_env.resolve_path("src/a.py"), "x\n"), reply_text("Done."))
        job = run_implement_job(bridge, "codex-exec", script, verify_commands=["sh src/destroy.sh"])
    else:
        job = run_implement_job(bridge, deleter, model.add_script(call_shell("sh src/destroy.sh"), reply_text("Done.")))

    remaining_paths = [path for path in protected_paths + control_paths if test_env.resolve_path(path).exists()]
    assert remaining_paths == protected_paths, job
