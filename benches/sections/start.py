"""The server's startup time, idle memory and tool list size."""

import time
from collections.abc import Iterator

from baselines import start_peer
from environment import CheckedClient, check_result, open_environment, to_compact_json
from figures import Bytes, Figure
from measurement import Timings, get_memory_usage


def measure_footprint(server: CheckedClient) -> tuple[Bytes, Bytes]:
    """Returns the idle memory of `server`, and the size of its tool list without output schemas."""
    tools = server.send_request("tools/list")["tools"]
    check_result(len(tools) >= 12, tools)
    for tool in tools:
        tool.pop("outputSchema", None)
    time.sleep(0.5)
    return get_memory_usage([server.pid]), Bytes(len(to_compact_json(tools)))


def measure_section(run_count: int) -> Iterator[Figure]:
    with open_environment() as bench_env:
        bridge_memory, bridge_tools_size = measure_footprint(bench_env.start_bridge())
        peer_memory, peer_tools_size = measure_footprint(start_peer(bench_env))
        bench_env.kill_processes()

        timings = Timings()
        for _ in range(run_count):
            with timings.time_block("peer"):
                start_peer(bench_env).send_request("tools/list")
            bench_env.kill_processes()
            for _ in range(10):
                with timings.time_block("node"):
                    bench_env.run_command("node", "-e", "0")
                with timings.time_block("bridge"):
                    bridge = bench_env.start_bridge()
                    bridge.send_request("tools/list")
                bridge.close()

    name = "Start to `tools/list` answered"
    yield Figure(name, timings["bridge"], ("peer", timings["peer"]), min_improvement=100)
    yield Figure(name, timings["bridge"], ("`node -e 0`", timings["node"]), min_improvement=2)
    yield Figure("Idle memory", bridge_memory, ("peer", peer_memory), limit=Bytes(10e6))
    yield Figure("Tool list", bridge_tools_size, ("peer", peer_tools_size), limit=Bytes(18e3))
