"""A folder suite whose server is the official SDK's, on streamable HTTP."""

import sys

from conftest import listening, spare_port

SERVER = """
import sys
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("weather", instructions="Ask for cities by name.")

@server.tool()
def weather(city: str, context: Context) -> str:
    return f"sunny in {city} for {context.request_context.request.headers['x-user']}"

server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
"""


def test_a_server_at_an_address_gets_its_headers_and_gives_its_instructions(edgeval):
    port = spare_port()
    entry = f"[mcpServers.weather]\ntype = 'http'\nurl = 'http://127.0.0.1:{port}/mcp?key=${{WHO}}'\n"
    (edgeval.folder / "suite.toml").write_text(entry + "headers = { X-User = '${WHO}' }")
    expect = [{"name": "weather", "arguments": {"city": "Pisa"}}]
    edgeval.write_lines("tasks.jsonl", [{"id": 1, "messages": [{"role": "user", "content": "?"}], "expect": expect}])
    edgeval.env["WHO"] = "tester"
    with listening([sys.executable, "-c", SERVER, port], port):
        edgeval("run suite.toml --model oracle")
    [episode] = edgeval.export()
    shown = [message["content"] for message in episode["messages"]]
    assert episode["passed"] and shown[0] == "Ask for cities by name." and shown[3] == "sunny in Pisa for tester"

    said = edgeval("suite check suite.toml", code=1).stderr
    assert f"127.0.0.1:{port}/mcp did not start" in said and "tester" not in said


def test_a_running_servers_tools_are_linted_and_made_into_tasks(edgeval):
    port = spare_port()
    url = f"http://127.0.0.1:{port}/mcp"
    with listening([sys.executable, "-c", SERVER, port], port):
        found = edgeval.json(f"lint {url}")
        tasks = edgeval(f"suite generate {url} --set tasks=10").stdout
    assert {"tool": "weather", "rule": "missing-description", "path": "$.city"} in [
        {key: finding[key] for key in ("tool", "rule", "path")} for finding in found
    ]
    (edgeval.folder / "tasks.jsonl").write_text(tasks)
    edgeval("run tasks.jsonl --model oracle")
    assert edgeval.table("passed") == [[10]]
    assert "did not start" in edgeval(f"lint {url}", code=1).stderr
