"""Real Claude Code as the host, from a first review to undoing the fix."""

import json

from harness import call_tool, call_write, reply_opinion, reply_text


def test_host_consults_panel_follows_up_delegates_and_undoes(test_env, model):
    assert test_env.run_command(test_env.bridge_binary, "init", "--yes").returncode == 0
    modified_source = test_env.read_file("src/cache.py") + "\n\ndef put(key, value):\n    CACHE[key] = value\n"
    test_env.write_file("src/cache.py", modified_source)
    evidence = [{"concern": 0, "path": "src/cache.py", "line": 9, "quote": "+    CACHE[key] = value"}]
    panel_script = model.add_script(reply_opinion(evidence=evidence))
    follow_up_script = model.add_script(reply_opinion("partial"))
    worker_script = model.add_script(
        call_write(test_env.resolve_path("src/limit.py"), "LIMIT = 1000"), reply_text("Added the limit.")
    )
    results = []

    def use_previous_result(build_step):
        """Returns a step that records the previous tool result and passes it to `build_step`."""

        def record_and_build(request):
            results.append(json.JSONDecoder().raw_decode(request.tool_results[-1])[0])
            results[-1]["limit_exists"] = test_env.resolve_path("src/limit.py").exists()
            return build_step(results[-1])

        return record_and_build

    question_arguments = {"user_request": "Review my change.", "main_agent_position": "It is ready."}
    members = ["claude-code", "codex", "gemini-cli"]
    job_arguments = {
        "goal": worker_script.tag,
        "mode": "implement",
        "allowed_paths": ["src"],
        "verify_commands": ["git diff --check"],
    }

    def continue_second_session(panel_result):
        session_id = panel_result["results"][1]["session_id"]
        return call_tool("continue_pair", session_id=session_id, prompt=follow_up_script.tag, **question_arguments)

    def delegate_fix(_):
        return call_tool("delegate", role="implementer", **job_arguments)

    def undo_fix(delegate_result):
        return call_tool("undo_job", job_id=delegate_result["job_id"])

    def end_turn(_):
        return reply_text("Reviewed, fixed and undone.")

    host_script = model.add_script(
        call_tool("consult_panel", agent_ids=members, prompt=panel_script.tag, diff="working", **question_arguments),
        use_previous_result(continue_second_session),
        use_previous_result(delegate_fix),
        use_previous_result(undo_fix),
        use_previous_result(end_turn),
    )

    completed = test_env.run_command("claude", "-p", host_script.tag, "--allowedTools", "mcp__acp-bridge")

    assert "Reviewed, fixed and undone." in completed.stdout, completed.stderr
    panel_result, follow_up_result, delegate_result, undo_result = results
    assert panel_result["shared_citations"] == [{"path": "src/cache.py", "line": 9, "agent_ids": members}]
    assert follow_up_result["structured_opinion"]["stance"] == "partial"
    assert (delegate_result["status"], delegate_result["files_changed"]) == ("success", ["src/limit.py"])
    assert delegate_result["limit_exists"]
    assert delegate_result["verification"][0]["ok"]
    assert (undo_result["removed"], undo_result["limit_exists"]) == (["src/limit.py"], False)
    assert test_env.read_file("src/cache.py") == modified_source
    assert test_env.run_git("status", "--porcelain") == " M src/cache.py\n"
