"""Cost as a function of repository size. The worker and the pair are fakes, so only the bridge is timed."""

import os
import uuid
from collections.abc import Iterator
from typing import Any

from environment import BenchmarkEnvironment, CheckedClient, Json, build_fake_prompt, check_result, open_environment
from figures import Bytes, Figure
from measurement import Timings, get_directory_size, get_memory_usage

FILES_PER_DIRECTORY = 20
LARGE_FILE_BYTES = 200_000_000


def populate_repository(bench_env: BenchmarkEnvironment, file_count: int) -> None:
    for file_index in range(file_count):
        directory_index = file_index // FILES_PER_DIRECTORY
        bench_env.write_file(
            f"lib/{directory_index // 50}/{directory_index % 50}/module_{file_index}.py", f"value = {file_index}\n" * 30
        )
    bench_env.commit_all()
    # Flush now, so that writeback does not run during the measurements.
    os.sync()


def run_implement_job(bridge: CheckedClient, **arguments: Any) -> Json:
    goal = build_fake_prompt({"write": "src/cache.py", "text": f"# {uuid.uuid4()}\n"})
    result = bridge.call_tool(
        "codex_run", goal=goal, mode="implement", allowed_paths=["src"], wait_ms=600_000, **arguments
    )
    check_result(result["files_changed"] == ["src/cache.py"], result)
    return result


def measure_jobs(
    bench_env: BenchmarkEnvironment, bridge: CheckedClient, file_count: int, run_count: int
) -> Iterator[Figure]:
    timings = Timings()
    with timings.time_block("the first `implement` job (one run)"):
        run_implement_job(bridge)

    for _ in range(run_count * 2):
        with timings.time_block("git"):
            bench_env.run_command("git", "status")
        with timings.time_block("an `implement` job"):
            job_id = run_implement_job(bridge)["job_id"]
        with timings.time_block("`undo_job`"):
            check_result(
                bridge.call_tool("undo_job", job_id=job_id)["restored"] == ["src/cache.py"], "nothing was restored"
            )

    bench_env.wait_until_idle()
    peak_memory = get_memory_usage([bridge.pid], "VmHWM")
    idle_memory = get_memory_usage([bridge.pid])
    for _ in range(run_count):
        with timings.time_block("an `analyze` job"):
            bridge.call_tool("codex_run", goal="Describe the cache.", mode="analyze")

    for _ in range(run_count):
        bench_env.wait_until_idle()
        with timings.time_block("`ask_pair`, prestarted"):
            session_id = bridge.ask_pair("fake")["session_id"]
        bench_env.wait_until_idle()
        with timings.time_block("a turn with a `diff`"):
            bridge.continue_pair(session_id, diff="working")

    for _ in range(run_count):
        bench_env.wait_until_idle()
        with timings.time_block("a job in a private copy"):
            run_implement_job(bridge, apply=False)
        with timings.time_block("a job with `isolation`"):
            run_implement_job(bridge, isolation="worktree")

    for name in timings:
        if name == "git":
            continue
        has_target = name in ("an `implement` job", "a job in a private copy") and file_count == 100_000
        max_ratio = 4 if has_target else None
        yield Figure(
            f"{file_count:,} files: {name}", timings[name], ("`git status`", timings["git"]), max_ratio=max_ratio
        )

    yield Figure(f"{file_count:,} files: peak memory of `implement` jobs", peak_memory)
    yield Figure(f"{file_count:,} files: idle memory after them", idle_memory)


def measure_large_file(bench_env: BenchmarkEnvironment, bridge: CheckedClient, run_count: int) -> Iterator[Figure]:
    (bench_env.project / "data.bin").write_bytes(os.urandom(LARGE_FILE_BYTES))
    name = f"A {Bytes(LARGE_FILE_BYTES)} untracked file"
    timings = Timings()
    bench_env.wait_until_idle()
    with timings.time_block("first"):
        run_implement_job(bridge)

    initial_state_size = get_directory_size(bench_env.state_directory)

    for _ in range(run_count):
        with timings.time_block("later"):
            run_implement_job(bridge)

    growth_per_job = Bytes((get_directory_size(bench_env.state_directory) - initial_state_size) / run_count)
    yield Figure(f"{name}: each later job", timings["later"], ("the first", timings["first"]))
    yield Figure(f"{name}: stored by each later job", growth_per_job, limit=Bytes(1e6))


def measure_section(run_count: int) -> Iterator[Figure]:
    for file_count in (1_000, 100_000):
        with open_environment() as bench_env:
            populate_repository(bench_env, file_count)
            bridge = bench_env.start_bridge(**bench_env.install_fake_workers("codex"))
            yield from measure_jobs(bench_env, bridge, file_count, run_count)
            if file_count == 1_000:
                yield from measure_large_file(bench_env, bridge, run_count)
