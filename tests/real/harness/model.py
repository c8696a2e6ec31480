"""A model API on loopback that replays scripts and records the requests."""

import json
import re
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from . import streams
from .model_request import ModelRequest
from .steps import reply_text
from .waiting import wait_until

# One response for all of Gemini's routing requests (model choice and next speaker).
GEMINI_ROUTING_RESPONSE = {
    "complexity_score": 1,
    "complexity_reasoning": "simple",
    "model_choice": "flash",
    "next_speaker": "user",
    "reasoning": "simple",
}


class Script:
    """The steps for conversations that contain `tag`. Each API has its own step index."""

    def __init__(self, steps, steps_by_api):
        self.tag = f"script-{uuid.uuid4().hex[:12]}"
        self.requests = []
        self._steps = steps
        self._steps_by_api = steps_by_api

    def __str__(self):
        return self.tag

    def get_requests_for_api(self, api):
        return [request for request in self.requests if request.api == api]

    def wait_for_requests(self, count=1):
        wait_until(lambda: len(self.requests) >= count, f"{count} model requests")

    def select_step(self, request):
        steps = self._steps_by_api.get(request.api, self._steps)
        step_index = len(self.get_requests_for_api(request.api))
        self.requests.append(request)

        # An error step repeats, so that the agent's retries fail too. The last step also repeats.
        error_steps = [step for step in steps[:step_index] if getattr(step, "kind", None) == "error"]
        step = error_steps[0] if error_steps else steps[min(step_index, len(steps) - 1)]
        return step(request) if callable(step) else step


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ModelRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # includes auxiliary requests, such as those for titles
        self.closed = threading.Event()
        self._scripts = []
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def add_script(self, *steps, **steps_by_api):
        """Registers steps, one per model request. Put the returned script's `tag` anywhere in a prompt.

        A step may be a function from the request to a step. `anthropic=[...]`, `openai=[...]` or
        `gemini=[...]` overrides them for one API. Of several tags in a conversation, the one registered
        last is used, so register a pair's script before that of the host which passes it on.
        """
        script = Script(steps, steps_by_api)
        self._scripts.append(script)
        return script

    def select_step(self, request):
        with self._lock:
            self.requests.append(request)
            script = self._find_script(request)
            if script is None or is_auxiliary_request(request):
                return reply_text("ok")
            return script.select_step(request)

    def _find_script(self, request):
        """Returns the most recently added script whose tag is in the conversation, or None."""
        for script in reversed(self._scripts):
            if script.tag in request.conversation:
                return script
        return None

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        # A cancelled agent closes the connection during a response.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def is_auxiliary_request(request):
    """Detects a request for a title or a summary: it offers no tools, or has a title schema."""
    schema = request.body.get("text", {}).get("format", {}).get("schema", {})
    return not request.tools or schema.get("required") == ["title"]


class ModelRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}")
        path = urlsplit(self.path).path
        gemini_match = re.search(r"models/(.+):(streamGenerateContent|generateContent)$", path)

        if path.endswith("/messages"):
            self.send_step(ModelRequest("anthropic", body["model"], body))
        elif path.endswith("/responses"):
            self.send_step(ModelRequest("openai", body["model"], body))
        elif gemini_match and gemini_match[2] == "streamGenerateContent":
            self.send_step(ModelRequest("gemini", gemini_match[1], body))
        elif gemini_match:
            request = ModelRequest("gemini", gemini_match[1], body)
            self.server.requests.append(request)
            routing_step = reply_text(json.dumps(GEMINI_ROUTING_RESPONSE))
            self.send_json(200, next(streams.generate_gemini_events(routing_step, request)))
        else:  # token counting
            self.send_json(200, {"input_tokens": streams.INPUT_TOKENS, "totalTokens": streams.INPUT_TOKENS})

    def do_GET(self):
        self.send_json(404, {})

    do_HEAD = do_GET

    def send_step(self, request):
        step = self.server.select_step(request)
        while step.release_event and not step.release_event.wait(0.05):
            if self.server.closed.is_set():
                return

        if step.kind == "error":
            self.send_json(step.parameters["status"], {"type": "error", "error": step.parameters["error"]})
        else:
            event_stream = streams.encode_step(step, request)
            self.send_text(200, "text/event-stream", event_stream, step.parameters.get("responding_model"))

    def send_json(self, status, value):
        self.send_text(status, "application/json", json.dumps(value))

    def send_text(self, status, content_type, text, model=None):
        payload = text.encode()
        self.send_response(status)
        if model:
            self.send_header("OpenAI-Model", model)

        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass
