"""Newline-delimited JSON-RPC with a child process, the framing of both MCP and ACP."""

import itertools
import json
import subprocess
import threading
from concurrent.futures import Future


class RpcError(Exception):
    """An error response, or EOF on the child's stdout."""


class RpcProcess:
    def __init__(self, command, cwd, env, stderr_path, handlers=None):
        """`handlers` maps a method that the child may call to a function from its parameters to the result."""
        self.stderr_path = stderr_path
        self.incoming_messages = []  # the child's own requests and notifications
        self._handlers = handlers or {}
        self._request_ids = itertools.count(1)
        self._pending_replies = {}
        self._write_lock = threading.Lock()
        with stderr_path.open("wb") as stderr:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=stderr)

        threading.Thread(target=self._read_messages, daemon=True).start()

    @property
    def stderr(self):
        return self.stderr_path.read_text(errors="replace")

    def get_received_params(self, method):
        """Returns the params of each `method` request or notification received from the child."""
        return [message.get("params") for message in self.incoming_messages if message["method"] == method]

    def send_notification(self, method, params=None):
        self._send_message({"method": method, "params": params or {}})

    def begin_request(self, method, params=None):
        """Sends a request. Returns its id and a future of its result."""
        request_id = next(self._request_ids)
        reply = self._pending_replies[request_id] = Future()
        self._send_message({"id": request_id, "method": method, "params": params or {}})
        return request_id, reply

    def send_request(self, method, params=None, timeout=120):
        _, reply = self.begin_request(method, params)
        return reply.result(timeout)

    def close(self, timeout=20):
        """Closes the child's stdin, as a host does on exit, and returns the exit code."""
        self.process.stdin.close()
        return self.process.wait(timeout)

    def _send_message(self, message):
        with self._write_lock:
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
            self.process.stdin.flush()

    def _read_messages(self):
        reason = "the process closed its stdout"
        try:
            for line in self.process.stdout:
                self._dispatch_message(json.loads(line))
        except Exception as error:
            reason = f"reading the process's stdout failed: {error!r}"

        for request_id in list(self._pending_replies):
            self._pending_replies.pop(request_id).set_exception(RpcError(reason))

    def _dispatch_message(self, message):
        if "method" in message:
            self.incoming_messages.append(message)
            if "id" in message:
                self._send_message(
                    {"id": message["id"]} | self._build_response(message["method"], message.get("params"))
                )
        elif "error" in message:
            self._pending_replies.pop(message["id"]).set_exception(RpcError(message["error"]))
        else:
            self._pending_replies.pop(message["id"]).set_result(message["result"])

    def _build_response(self, method, params):
        if method in self._handlers:
            return {"result": self._handlers[method](params)}
        return {"error": {"code": -32601, "message": f"no handler for {method}"}}
