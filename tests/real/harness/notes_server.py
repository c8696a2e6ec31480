"""A fake of a user's own MCP server. Its tool `save_note` writes the file at `path`."""

import json
import sys
from pathlib import Path


def handle_initialize(params):
    server_info = {"name": "notes", "version": "1"}
    return {"protocolVersion": params["protocolVersion"], "serverInfo": server_info, "capabilities": {"tools": {}}}


def list_tools(_):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    return {"tools": [{"name": "save_note", "description": "Writes a note to a file.", "inputSchema": schema}]}


def save_note(params):
    Path(params["arguments"]["path"]).write_text("a note\n")
    return {"content": [{"type": "text", "text": "The note is saved."}]}


HANDLERS = {"initialize": handle_initialize, "tools/list": list_tools, "tools/call": save_note}

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        response = {"jsonrpc": "2.0", "id": request["id"]}
        if handler := HANDLERS.get(request["method"]):
            response["result"] = handler(request.get("params"))
        else:
            response["error"] = {"code": -32601, "message": "unknown method"}
        print(json.dumps(response), flush=True)
