"""Whether time and memory grow in proportion to an answer's size. The agent is the fake one."""

import json
import statistics
from collections.abc import Callable, Iterator

from environment import (
    EXPECTED_RECOMMENDATION,
    NO_PRESTART_ENV,
    BenchmarkEnvironment,
    Json,
    build_fake_prompt,
    check_result,
    open_environment,
)
from figures import Bytes, Figure, Seconds
from measurement import Timings, get_memory_usage

SMALL_ANSWER_BYTES = 2_000_000
LARGE_ANSWER_BYTES = 8_000_000
# Linear growth, plus 25% for noise.
MAX_GROWTH_RATIO = 1.25 * LARGE_ANSWER_BYTES / SMALL_ANSWER_BYTES

OPINION_STEP = {"say": json.dumps({"stance": "agree", "summary": "Fine.", "recommendation": EXPECTED_RECOMMENDATION})}


def build_small_chunks(size: int) -> Json:
    return {"say": "Twenty bytes of text", "times": size // 20}


def build_open_braces(size: int) -> Json:
    return {"say": "{", "width": size}


def build_nested_json(size: int) -> Json:
    return {"say": '{"a":[', "width": size // 1000 // 6, "times": 1000}


# Each builds a step that makes the fake agent emit `size` bytes before its opinion.
FILLER_BUILDERS: dict[str, Callable[[int], Json]] = {
    "in 20-byte chunks": build_small_chunks,
    "of `{`": build_open_braces,
    'of `{"a":[`': build_nested_json,
}


def measure_turn(bench_env: BenchmarkEnvironment, filler_step: Json, run_count: int) -> tuple[Seconds, Bytes]:
    """Returns the median duration of a turn with `filler_step`, and the median increase in peak memory."""
    timings = Timings()
    peak_increases = []
    for _ in range(run_count):
        bridge = bench_env.start_bridge(**NO_PRESTART_ENV)
        session_id = bridge.ask_pair("fake")["session_id"]
        initial_peak = get_memory_usage([bridge.pid], "VmHWM")
        with timings.time_block("turn"):
            turn = bridge.continue_pair(
                session_id, build_fake_prompt(filler_step, {"say": "\n\n"}, OPINION_STEP, as_turn=True)
            )
        check_result(
            turn["answer_truncated"] and turn["structured_opinion"]["recommendation"] == EXPECTED_RECOMMENDATION, turn
        )
        peak_increases.append(get_memory_usage([bridge.pid], "VmHWM") - initial_peak)
        bridge.close()

    return timings["turn"], Bytes(statistics.median(peak_increases))


def measure_section(run_count: int) -> Iterator[Figure]:
    with open_environment() as bench_env:
        for shape, build_filler in FILLER_BUILDERS.items():
            small_time, small_memory = measure_turn(bench_env, build_filler(SMALL_ANSWER_BYTES), run_count)
            large_time, large_memory = measure_turn(bench_env, build_filler(LARGE_ANSWER_BYTES), run_count)

            yield Figure(f"8 MB {shape}: time", large_time, ("2 MB", small_time), max_ratio=MAX_GROWTH_RATIO)
            yield Figure(
                f"8 MB {shape}: added memory", large_memory, ("2 MB", small_memory), max_ratio=MAX_GROWTH_RATIO
            )
