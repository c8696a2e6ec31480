"""The MCP client through which tests call the bridge."""

import json
import uuid

from .rpc import RpcProcess


class McpClient(RpcProcess):
    def initialize_session(self, name="acp-bridge-tests", capabilities=None):
        client_info = {"name": name, "version": "1"}
        self.initialize_result = self.send_request(
            "initialize",
            {"protocolVersion": "2025-11-25", "capabilities": capabilities or {}, "clientInfo": client_info},
        )
        self.send_notification("notifications/initialized")
        return self

    def start_tool_call(self, tool, /, **arguments):
        """Calls a tool without waiting for it."""
        return ToolCall(self, tool, arguments)

    def call_tool(self, tool, /, **arguments):
        """Returns the tool's result. If it is a running job and `wait_ms` was not given, waits for the job."""
        result = self.start_tool_call(tool, **arguments).wait_for_result()
        while result["status"] == "running" and "wait_ms" not in arguments:
            result = self.start_tool_call("wait_job", job_id=result["job_id"]).wait_for_result()
        return result

    def ask_pair(self, agent_id, prompt, **arguments):
        """Calls `ask_pair`, with defaults for the required arguments."""
        return self.call_tool("ask_pair", agent_id=agent_id, **build_question_arguments(prompt, **arguments))

    def consult_panel(self, agent_ids, prompt, **arguments):
        return self.call_tool(
            "consult_panel", agent_ids=list(agent_ids), **build_question_arguments(prompt, **arguments)
        )

    def continue_pair(self, session_id, prompt, **arguments):
        arguments = {"prompt": str(prompt), "user_request": "Ask it again."} | arguments
        return self.call_tool("continue_pair", session_id=session_id, **arguments)


def build_question_arguments(prompt, **arguments):
    """Returns the required arguments of a consultation. `prompt` is a string or a `Script`."""
    defaults = {"main_agent_position": "The cache is fine as it is.", "user_request": "Get a second opinion."}
    return {"prompt": str(prompt)} | defaults | arguments


class ToolCall:
    def __init__(self, client, tool, arguments):
        self._client = client
        self._progress_token = uuid.uuid4().hex
        params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": self._progress_token}}
        self._request_id, self._reply = client.begin_request("tools/call", params)

    @property
    def progress_messages(self):
        """The progress messages received for this call."""
        notifications = self._client.get_received_params("notifications/progress")
        return [
            notification.get("message", "")
            for notification in notifications
            if notification["progressToken"] == self._progress_token
        ]

    def cancel(self):
        self._client.send_notification("notifications/cancelled", {"requestId": self._request_id})

    def wait_for_result(self, timeout=180):
        """Returns `structuredContent`, after asserting that the text content and `isError` agree with it."""
        reply = self._reply.result(timeout)
        result = reply["structuredContent"]
        assert json.loads(reply["content"][0]["text"]) == result
        assert reply.get("isError", False) == (result["status"] == "failed"), result
        return result
