"""The bridge's overhead per follow-up: its time with the fake agent, minus that of a direct prompt."""

import time
from collections.abc import Iterator

from baselines import BareSession
from environment import (
    NO_PRESTART_ENV,
    BenchmarkEnvironment,
    CheckedClient,
    Json,
    build_fake_prompt,
    check_result,
    open_environment,
)
from figures import Figure, Seconds
from measurement import Timings

BUSY_SESSION_COUNT = 20
# A typical model rate of 50 chunks per second, for longer than the measurement.
CHUNK_STEPS: list[Json] = [{"think": "Twenty bytes of text"}, {"sleep": 20}]
STREAMING_PROMPT = build_fake_prompt(*CHUNK_STEPS * 3000, as_turn=True)


def measure_overhead(bench_env: BenchmarkEnvironment, bridge: CheckedClient, run_count: int) -> Seconds:
    bare_session = BareSession(bench_env, bench_env.fake_agent)
    session_id = bridge.ask_pair("fake")["session_id"]
    timings = Timings()

    for _ in range(run_count * 100):
        with timings.time_block("bare"):
            bare_session.send_prompt("And now?", expected="Ship it.")
        with timings.time_block("bridge"):
            bridge.continue_pair(session_id)
        time.sleep(0.002)

    bridge.call_tool("close_pair", session_id=session_id)

    return Seconds(timings["bridge"] - timings["bare"])


def measure_section(run_count: int) -> Iterator[Figure]:
    name = "The bridge's share of `continue_pair`"
    limit = Seconds(0.002)
    with open_environment() as bench_env:
        bridge = bench_env.start_bridge(**NO_PRESTART_ENV, ACP_BRIDGE_MAX_PAIR_SESSIONS=str(BUSY_SESSION_COUNT + 1))
        yield Figure(name, measure_overhead(bench_env, bridge, run_count), limit=limit)

        session_ids = [bridge.ask_pair("fake")["session_id"] for _ in range(BUSY_SESSION_COUNT)]
        job_ids = []
        for session_id in session_ids:
            running_job = bridge.continue_pair(session_id, STREAMING_PROMPT, wait_ms=0, expected="running")
            job_ids.append(running_job["job_id"])

        yield Figure(
            f"{name}, with {BUSY_SESSION_COUNT} sessions streaming",
            measure_overhead(bench_env, bridge, run_count),
            limit=limit,
        )
        for job_id in job_ids:
            check_result(bridge.call_tool("cancel_job", job_id=job_id)["cancelled"], "a busy session ended too soon")

        unsandboxed_bridge = bench_env.start_bridge(ACP_BRIDGE_OS_SANDBOX="off", **NO_PRESTART_ENV)
        yield Figure(f"{name}, with no OS sandbox", measure_overhead(bench_env, unsandboxed_bridge, run_count))
