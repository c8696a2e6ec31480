"""The remaining MCP tools, with small and large inputs. Pairs are the fake agent, so only the bridge is timed."""

from collections.abc import Iterator
from typing import Any

from environment import (
    EXPECTED_RECOMMENDATION,
    NO_PRESTART_ENV,
    BenchmarkEnvironment,
    CheckedClient,
    build_fake_prompt,
    check_result,
    open_environment,
)
from figures import Figure
from measurement import Timings, measure_median_time

# Ten files of 20 KB fill the budget for one question.
TYPICAL_FILE_COUNT = 10
LINES_PER_FILE = 500


def measure_attachments(bench_env: BenchmarkEnvironment, bridge: CheckedClient, run_count: int) -> Iterator[Figure]:
    all_files = [f"src/module_{index}.py" for index in range(TYPICAL_FILE_COUNT * 10)]
    for path in all_files:
        bench_env.write_file(
            path, "".join(f"value_{line:04} = compute({line:04}, 'before')\n" for line in range(LINES_PER_FILE))
        )

    bench_env.commit_all()
    session_id = bridge.ask_pair("fake")["session_id"]
    timings = Timings()

    for files in (all_files[:TYPICAL_FILE_COUNT], all_files):
        for path in files:
            bench_env.write_file(path, (bench_env.project / path).read_text().replace("0, 'before'", "0, 'after'"))
        for _ in range(run_count * 3):
            with timings.time_block("files" + str(len(files))):
                check_result(bridge.continue_pair(session_id, files=files)["meta"]["files_read"], "no file was sent")
            with timings.time_block("diff" + str(len(files))):
                bridge.continue_pair(session_id, diff="working")
            with timings.time_block("git" + str(len(files))):
                bench_env.run_command("git", "diff", "HEAD")
        file_count = len(files)
        yield Figure(f"A turn with {file_count} `files`", timings[f"files{file_count}"])
        yield Figure(
            f"A turn with a `diff` of {file_count} files",
            timings[f"diff{file_count}"],
            ("`git diff`", timings[f"git{file_count}"]),
        )


def measure_job_tools(bridge: CheckedClient, run_count: int) -> Iterator[Figure]:
    timings = Timings()
    for _ in range(run_count * 5):
        with timings.time_block("`list_agents`"):
            bridge.call_tool("list_agents")
        with timings.time_block("`ask_pair`, starting the fake agent"):
            session_id = bridge.ask_pair("fake")["session_id"]
        with timings.time_block("`continue_pair` with `wait_ms: 0`"):
            running_job = bridge.continue_pair(
                session_id, build_fake_prompt({"sleep": 60_000}, as_turn=True), wait_ms=0, expected="running"
            )
        with timings.time_block("`cancel_job`"):
            bridge.call_tool("cancel_job", job_id=running_job["job_id"])
        finished_job = bridge.continue_pair(session_id)
        with timings.time_block("`wait_job` for a stored result"):
            bridge.call_tool("wait_job", job_id=finished_job["job_id"])
        with timings.time_block("`close_pair`"):
            bridge.call_tool("close_pair", session_id=session_id)
        with timings.time_block("`prompts/get`"):
            bridge.send_request("prompts/get", name="agentbridge", arguments={"goal": "Bound the cache."})

    yield from (Figure(name, timings[name]) for name in timings)


def measure_status(bench_env: BenchmarkEnvironment, env: dict[str, str], run_count: int) -> Iterator[Figure]:
    timings = Timings()
    for _ in range(run_count):
        bridge = bench_env.start_bridge(**env)
        for name in ("`bridge_status`, four real agents and two workers", "`bridge_status` again"):
            with timings.time_block(name):
                report = bridge.call_tool("bridge_status")
            check_result(sum(bool(agent["version"]) for agent in report["agents"]) >= 4, report)
            bench_env.wait_until_idle()
        bench_env.kill_processes()

    yield from (Figure(name, timings[name]) for name in timings)


def measure_workers(bench_env: BenchmarkEnvironment, env: dict[str, str], run_count: int) -> Iterator[Figure]:
    bridge = bench_env.start_bridge(**env)
    prompt = bench_env.create_prompt(as_opinion=False)

    def run_worker(tool: str, goal: str = prompt, **arguments: Any) -> None:
        result = bridge.call_tool(tool, goal=goal, mode="analyze", **arguments)
        check_result(EXPECTED_RECOMMENDATION in result["summary"], result)

    def run_codex_exec() -> None:
        check_result(EXPECTED_RECOMMENDATION in bench_env.run_command("codex", "exec", "--json", prompt), "no answer")

    codex_exec_time = measure_median_time(run_count, run_codex_exec)
    codex_run_time = measure_median_time(run_count, lambda: run_worker("codex_run"))
    yield Figure("`codex_run`, real Codex", codex_run_time, ("`codex exec`", codex_exec_time))

    delegate_time = measure_median_time(run_count, lambda: run_worker("delegate", agent_id="claude-code"))
    yield Figure("`delegate`, real Claude Code", delegate_time)

    antigravity_time = measure_median_time(
        run_count, lambda: run_worker("antigravity_run", build_fake_prompt({"say": EXPECTED_RECOMMENDATION}))
    )
    yield Figure("`antigravity_run`, stand-in", antigravity_time)


def measure_section(run_count: int) -> Iterator[Figure]:
    with open_environment() as bench_env:
        bridge = bench_env.start_bridge(**NO_PRESTART_ENV)
        yield from measure_job_tools(bridge, run_count)
        yield from measure_attachments(bench_env, bridge, run_count)
        env = bench_env.install_fake_workers("agy")
        yield from measure_workers(bench_env, env, run_count)
        yield from measure_status(bench_env, env, run_count)
