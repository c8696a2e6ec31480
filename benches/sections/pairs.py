"""Time to the first answer of each real agent and of a panel: by bare client, bridge and peer."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from baselines import ACP_COMMANDS, BareSession, ask_peer, start_peer
from environment import (
    EXPECTED_RECOMMENDATION,
    NO_PRESTART_ENV,
    BenchmarkEnvironment,
    CheckedClient,
    check_result,
    open_environment,
)
from figures import Bytes, Figure
from measurement import Timings

AgentGroup = tuple[str, ...]
PANEL: AgentGroup = tuple(ACP_COMMANDS)
AGENT_GROUPS: dict[str, AgentGroup] = {agent: (agent,) for agent in PANEL} | {"panel": PANEL}


def ask_concurrently(agents: AgentGroup, ask_agent: Callable[[str], None]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(ask_agent, agents))


def consult_agents(bridge: CheckedClient, agents: AgentGroup, prompt: str) -> None:
    if len(agents) == 1:
        turns = [bridge.ask_pair(agents[0], prompt)]
    else:
        turns = bridge.consult_panel(agents, prompt)["results"]

    for turn in turns:
        check_result(turn["structured_opinion"]["recommendation"] == EXPECTED_RECOMMENDATION, turn)
        check_result(turn["meta"]["read_only"] == ["agent", "gate", "os"], turn)


def time_cold_starts(bench_env: BenchmarkEnvironment, timings: Timings, name: str) -> None:
    agents = AGENT_GROUPS[name]
    prompt = bench_env.create_prompt()

    def ask_bare_agent(agent: str) -> None:
        BareSession(bench_env, *ACP_COMMANDS[agent]).send_prompt(prompt)

    with timings.time_block(f"bare {name}"):
        ask_concurrently(agents, ask_bare_agent)

    bench_env.kill_processes()

    bridge = bench_env.start_bridge(**NO_PRESTART_ENV)
    with timings.time_block(f"cold {name}"):
        consult_agents(bridge, agents, prompt)

    bench_env.kill_processes()

    # The question arrives while all three prestarted agents are still starting.
    bridge = bench_env.start_bridge()
    bridge.call_tool("list_agents")
    with timings.time_block(f"early {name}"):
        consult_agents(bridge, agents, prompt)

    bench_env.kill_processes()


def time_prestarted_agents(bench_env: BenchmarkEnvironment, timings: Timings) -> None:
    bridge = bench_env.start_bridge()
    bridge.call_tool("list_agents")
    timings.add_sample("spares", bench_env.wait_until_idle())

    for name, agents in AGENT_GROUPS.items():
        bench_env.wait_until_idle()
        with timings.time_block(f"warm {name}"):
            consult_agents(bridge, agents, bench_env.create_prompt())

    bench_env.kill_processes()


def time_peer(bench_env: BenchmarkEnvironment, timings: Timings) -> None:
    peer = start_peer(bench_env)
    for name, agents in AGENT_GROUPS.items():
        bench_env.wait_until_idle()
        with timings.time_block(f"peer {name}"):
            ask_concurrently(agents, lambda agent: ask_peer(peer, agent, bench_env.create_prompt()))
    bench_env.kill_processes()


def measure_section(run_count: int) -> Iterator[Figure]:
    with open_environment() as bench_env:
        # Warm-up: an agent's first start creates its state directory, which no sample should include.
        bridge_prompt = bench_env.create_prompt()
        bare_prompt = bench_env.create_prompt()
        BareSession(bench_env, *ACP_COMMANDS["claude-code"]).send_prompt(bare_prompt)
        bridge = bench_env.start_bridge()
        for agent in PANEL:
            consult_agents(bridge, (agent,), bridge_prompt)
        bridge_request_size = Bytes(bench_env.get_request_size(bridge_prompt))
        bare_request_size = Bytes(bench_env.get_request_size(bare_prompt))
        bench_env.kill_processes()

        timings = Timings()
        for _ in range(run_count):
            for name in AGENT_GROUPS:
                time_cold_starts(bench_env, timings, name)
            time_prestarted_agents(bench_env, timings)
            time_peer(bench_env, timings)

    for name in AGENT_GROUPS:
        warm_time = timings[f"warm {name}"]
        cold_time = timings[f"cold {name}"]
        early_time = timings[f"early {name}"]
        bare_baseline = ("cold client", timings[f"bare {name}"])
        peer_baseline = ("peer", timings[f"peer {name}"])
        is_single_agent = name != "panel"

        yield Figure(f"{name}, prestarted", warm_time, bare_baseline, min_improvement=2.5 if is_single_agent else 5)
        yield Figure(f"{name}, prestarted", warm_time, peer_baseline)
        yield Figure(
            f"{name}, `prestart = false`", cold_time, bare_baseline, max_ratio=1.1 if is_single_agent else None
        )
        yield Figure(
            f"{name}, `prestart = false`", cold_time, peer_baseline, min_improvement=2 if is_single_agent else None
        )
        yield Figure(f"{name}, spares still starting", early_time, ("`prestart = false`", cold_time), max_ratio=1.1)

    yield Figure("Three spares ready after `list_agents`", timings["spares"])
    yield Figure(
        "First model request of a Claude pair",
        bridge_request_size,
        ("cold client", bare_request_size),
        limit=Bytes(32e3),
    )
