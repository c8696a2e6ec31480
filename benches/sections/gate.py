"""The latency of the gate's hook in a turn with nothing to review."""

import json
from collections.abc import Iterator

from environment import BenchmarkEnvironment, check_result, open_environment
from figures import Figure, Seconds
from measurement import Timings

from .repository import populate_repository

DIRTY_FILE_COUNT = 10


def run_hook(bench_env: BenchmarkEnvironment, event: str) -> str:
    message = json.dumps(
        {"hook_event_name": event, "session_id": "one", "cwd": str(bench_env.project), "prompt": "Go."}
    )
    return bench_env.run_with_stdin(message, bench_env.bridge_binary, "gate", "hook", "--host", "claude-code")


def time_idle_turns(bench_env: BenchmarkEnvironment, run_count: int) -> Timings:
    timings = Timings()

    def time_hook(name: str, event: str) -> None:
        with timings.time_block(name):
            output = run_hook(bench_env, event)
        check_result(not output, output)

    for index in range(DIRTY_FILE_COUNT):
        bench_env.write_file(f"lib/0/0/module_{index}.py", "value = None\n")

    for _ in range(run_count * 3):
        time_hook("the gate is off", "Stop")

    bench_env.run_command(bench_env.bridge_binary, "gate", "on")
    check_result("not reviewed" in run_hook(bench_env, "Stop"), "the gate is not on")
    for _ in range(run_count * 3):
        with timings.time_block("git"):
            bench_env.run_command("git", "status")
        time_hook("a turn starts", "UserPromptSubmit")
        time_hook("a turn ends with no change", "Stop")

    return timings


def measure_section(run_count: int) -> Iterator[Figure]:
    for file_count in (1_000, 100_000):
        with open_environment() as bench_env:
            populate_repository(bench_env, file_count)
            timings = time_idle_turns(bench_env, run_count)
            git_baseline = ("`git status`", timings["git"])
            limit = Seconds(0.02) if file_count == 1_000 else None
            for name in timings:
                if name != "git":
                    yield Figure(f"{file_count:,} files: {name}", timings[name], git_baseline, limit=limit, max_ratio=2)
