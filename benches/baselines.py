"""The baselines: a bare ACP client, and the peer, which is rutherford-mcp-server."""

import os

from environment import EXPECTED_RECOMMENDATION, BenchmarkEnvironment, CheckedClient, check_result

ACP_COMMANDS = {"claude-code": ["claude-agent-acp"], "codex": ["codex-acp"], "gemini-cli": ["gemini", "--acp"]}
PEER_AGENT_NAMES = {"claude-code": "claude_code", "codex": "codex", "gemini-cli": "gemini"}


class BareSession:
    """Starts an agent and opens a session with no options, no checks and no confinement."""

    def __init__(self, bench_env: BenchmarkEnvironment, *command: str) -> None:
        self.agent = bench_env.start_client(*command)
        self.agent.send_request("initialize", protocolVersion=1, clientCapabilities={})
        self._session_id = self.agent.send_request("session/new", cwd=str(bench_env.project), mcpServers=[])[
            "sessionId"
        ]

    def send_prompt(self, text: str, expected: str = EXPECTED_RECOMMENDATION) -> None:
        updates = self.agent.mcp_client.incoming_messages
        updates.clear()
        self.agent.send_request("session/prompt", sessionId=self._session_id, prompt=[{"type": "text", "text": text}])
        check_result(expected in str(updates), updates)


def start_peer(bench_env: BenchmarkEnvironment) -> CheckedClient:
    # Update checks and local model detection are disabled, because they would slow the peer down.
    bench_env.write_file("~/.config/rutherford/config.toml", "auto_detect_local_models = false\n")
    return bench_env.start_client(os.environ["PEER_UNDER_TEST"], FASTMCP_CHECK_FOR_UPDATES="off").initialize_session()


def ask_peer(peer: CheckedClient, agent: str, prompt: str) -> None:
    reply = peer.send_request(
        "tools/call", name="delegate", arguments={"cli": PEER_AGENT_NAMES[agent], "prompt": prompt}
    )
    check_result(EXPECTED_RECOMMENDATION in reply["content"][0]["text"], reply)
