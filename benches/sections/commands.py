"""The duration of CLI commands, from process start to exit."""

import json
import uuid
from collections.abc import Iterator

from baselines import ACP_COMMANDS
from environment import EXPECTED_RECOMMENDATION, NO_PRESTART_ENV, build_fake_prompt, check_result, open_environment
from figures import Figure
from measurement import Timings, measure_median_time

STORED_JOB_COUNT = 5_000


def measure_section(run_count: int) -> Iterator[Figure]:
    with open_environment() as bench_env:
        timings = Timings()
        worker_env = bench_env.install_fake_workers("codex")

        def time_command(name: str, *arguments: str, expected: str = "", **env: str) -> str:
            with timings.time_block(name):
                output = bench_env.run_command(bench_env.bridge_binary, *arguments, **env)
            check_result(expected in output, output)
            return output

        question_arguments = (bench_env.create_prompt(), "--position", "It is.")
        for _ in range(run_count):
            time_command("`--help`", "--help", expected="doctor")
            time_command("`completions`", "completions", "bash", expected="doctor")
            time_command("`ask`, fake agent", "ask", "fake", *question_arguments, expected="Ship it.")
            for agent in ACP_COMMANDS:
                time_command(f"`ask`, {agent}", "ask", agent, *question_arguments, expected=EXPECTED_RECOMMENDATION)
            time_command("`panel` of three", "panel", *question_arguments, expected=EXPECTED_RECOMMENDATION)
            goal = build_fake_prompt({"write": "src/cache.py", "text": f"# {uuid.uuid4()}\n"})
            run_arguments = ("run", goal, "--agent", "codex-exec", "--allow", "src", "--json")
            job_id = json.loads(time_command("`run`, fake worker", *run_arguments, **worker_env))["job_id"]
            time_command("`jobs JOB`", "jobs", job_id, expected="src/cache.py")
            time_command("`undo`", "undo", job_id, expected="src/cache.py")
            time_command("`jobs`", "jobs", expected=job_id[:8])
            time_command("`doctor`", "doctor", expected="gemini-cli")
        yield from (Figure(name, timings[name]) for name in timings)

        bridge = bench_env.start_bridge(**NO_PRESTART_ENV)
        session_id = bridge.ask_pair("fake")["session_id"]
        for _ in range(STORED_JOB_COUNT):
            bridge.continue_pair(session_id)

        jobs_time = measure_median_time(run_count, lambda: bench_env.run_command(bench_env.bridge_binary, "jobs"))
        yield Figure(f"`jobs`, with {STORED_JOB_COUNT:,} stored", jobs_time)

        ask_time = measure_median_time(
            run_count, lambda: bench_env.run_command(bench_env.bridge_binary, "ask", "fake", *question_arguments)
        )
        yield Figure(f"`ask`, fake agent, with {STORED_JOB_COUNT:,} jobs stored", ask_time)
