"""Small made-up runs, written as trees of calls."""

from itertools import count

from tests.fleet import asks_for
from tests.support import manifest, raw_span, tool_attributes

MS = 10**6
UNREAD = {"gen_ai.operation.name": "chat"}
GITHUB = [f"mcp__github_server__{name}" for name in ("list_pull_requests", "list_issue_comments", "list_issues")]
_traces = count(1)


def tool(name, start, end, *inside, call=None, failed=False, **attributes):
    attributes |= tool_attributes(name) | ({} if call is None else {"gen_ai.tool.call.id": f"call_{call}"})
    return name, start, end, attributes, failed, inside


def agent(name, start, end, *inside):
    return name, start, end, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}, False, inside


def chat(start, end, *tools, attributes=None):
    return "chat", start, end, attributes or asks_for(*tools), False, ()


def run(*nodes, given=None, name="lead"):
    """The spans of one run, in a trace of their own. Times are milliseconds."""
    trace, spans = next(_traces), []

    def add(parent, name, start, end, attributes, failed, inside):
        id = len(spans) + 1
        spans.append(raw_span(id, parent, name, start * MS, end * MS, attributes, trace, status={"code": 2 * failed}))
        for node in inside:
            add(id, *node)

    parent = agent(name, 0, 50_000, *nodes)
    add(None, *parent[:3], parent[3] | ({"fanout.manifest": given.to_json()} if given else {}), False, nodes)
    return spans


def by_status(*required, **keys):
    return manifest(*required, proof="status", **keys)


def blind():
    return run(chat(0, 10, attributes=UNREAD), tool("a", 10, 20))


def healthy(*tools, **keys):
    return run(chat(0, 10, *tools), *(tool(it, 10, 20, call=n) for n, it in enumerate(tools)), chat(20, 30), **keys)
