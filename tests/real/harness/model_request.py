"""A request as the scripted model received it."""

from dataclasses import dataclass
from functools import cached_property


def find_values(value, value_type):
    """Yields each value of type `value_type` nested in the JSON `value`, in document order."""
    if isinstance(value, value_type):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from find_values(child, value_type)


@dataclass(repr=False)
class ModelRequest:
    api: str
    model: str
    body: dict

    def __repr__(self):
        return f"<{self.api} request to {self.model}, ending {self.conversation[-300:]!r}>"

    @property
    def messages(self):
        return self.body.get("messages") or self.body.get("input") or self.body.get("contents") or []

    @cached_property
    def text(self):
        """Every string in the request, system prompt and tool descriptions included."""
        return "\n".join(find_values(self.body, str))

    @cached_property
    def conversation(self):
        """Every string in the messages."""
        return "\n".join(find_values(self.messages, str))

    @cached_property
    def tools(self):
        """The name of each offered tool, mapped to its namespace where the API has them."""
        groups = list(self.body.get("tools") or [])
        groups += [item for item in self.messages if isinstance(item, dict) and "tools" in item]
        namespace_by_tool = {}
        pending = [(group, None) for group in groups]

        for entry, namespace in pending:
            members = entry.get("tools", entry.get("functionDeclarations"))
            if members is not None:
                pending += [(member, entry.get("name")) for member in members]
            elif "name" in entry:
                namespace_by_tool[entry["name"]] = namespace

        return namespace_by_tool

    @cached_property
    def tool_results(self):
        """The text of each tool result in the conversation, oldest first."""
        results = []
        for part in find_values(self.messages, dict):
            if part.get("type") == "tool_result":
                results.append(part.get("content"))
            elif part.get("type") in ("function_call_output", "custom_tool_call_output"):
                results.append(part["output"])
            elif "functionResponse" in part:
                results.append(part["functionResponse"]["response"])

        return ["\n".join(find_values(result, str)) for result in results]

    @property
    def effort(self):
        return (self.body.get("reasoning") or self.body.get("output_config") or {}).get("effort")
