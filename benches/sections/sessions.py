"""Follow-up, close, hibernation and resumption of sessions with the real agents."""

from collections.abc import Iterator

from baselines import ACP_COMMANDS, BareSession
from environment import NO_PRESTART_ENV, open_environment
from figures import Bytes, Figure
from measurement import Timings, get_memory_usage

HIBERNATED_SESSION_COUNT = 20


def measure_section(run_count: int) -> Iterator[Figure]:
    with open_environment() as bench_env:
        timings = Timings()
        agents = list(ACP_COMMANDS)
        for agent in agents:
            bridge = bench_env.start_bridge(**NO_PRESTART_ENV)
            bare_session = BareSession(bench_env, *ACP_COMMANDS[agent])
            session_id = bridge.ask_pair(agent, bench_env.create_prompt())["session_id"]
            bare_session.send_prompt(bench_env.create_prompt())
            for _ in range(run_count):
                bench_env.wait_until_idle()
                with timings.time_block("bare " + agent):
                    bare_session.send_prompt(bench_env.create_prompt())
                bench_env.wait_until_idle()
                with timings.time_block(agent):
                    bridge.continue_pair(session_id, bench_env.create_prompt())
            with timings.time_block("close " + agent):
                bridge.call_tool("close_pair", session_id=session_id)
            bench_env.kill_processes()
            yield Figure(f"`continue_pair`, {agent}", timings[agent], ("bare client", timings["bare " + agent]))
            yield Figure(f"`close_pair`, {agent} (one run)", timings["close " + agent])

        bridge = bench_env.start_bridge(**NO_PRESTART_ENV, ACP_BRIDGE_HIBERNATE_AFTER_MS="100")
        session_ids = [
            bridge.ask_pair(agents[index % len(agents)], bench_env.create_prompt())["session_id"]
            for index in range(HIBERNATED_SESSION_COUNT)
        ]
        bench_env.wait_for_agents_to_exit(bridge)
        yield Figure(
            f"Memory of {HIBERNATED_SESSION_COUNT} sleeping sessions, in all",
            get_memory_usage(bench_env.list_processes()),
            limit=Bytes(20e6),
        )

        for agent, session_id in zip(agents, session_ids, strict=False):
            for _ in range(run_count):
                bench_env.wait_for_agents_to_exit(bridge)
                with timings.time_block("wake " + agent):
                    bridge.continue_pair(session_id, bench_env.create_prompt())
            yield Figure(f"Waking a session, {agent}", timings["wake " + agent])
