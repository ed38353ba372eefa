"""The commands that read a store, on up to 1,000,000 episodes, and the freezing of a feed with 5 million stop times."""

import json
import random
import tempfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import common

ROUTES, STOPS, CALLS_IN_A_TRIP, STOP_TIMES = 400, 8000, 40, 5_000_000


def careless(schema: dict[str, Any], chance: random.Random) -> Any:
    """A value with wrong leaves, and now and then a field left out, so that few diagnoses are alike."""
    if schema.get("type") == "object":
        fields = schema.get("properties", {}).items()
        return {name: careless(field, chance) for name, field in fields if chance.random() < 0.9}
    if schema.get("type") == "array":
        return [careless(schema["items"], chance) for _ in range(chance.randint(1, 2))]
    return (
        chance.choice(schema["enum"]) if "enum" in schema else {"integer": 2, "boolean": True}.get(schema["type"], "x")
    )


class CarelessModel(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    chance = random.Random(0)

    def do_POST(self) -> None:
        tool = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["tools"][0]["function"]
        call = {"name": tool["name"], "arguments": json.dumps(careless(tool["parameters"], self.chance))}
        message = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def fill(edgeval: str, store: Path, port: int, repeats: int) -> None:
    """Stores 10,000 episodes for each repeat."""
    scripted, tenths = ["--model", "oracle", "--model", "lazy"], ",".join(str(tenth / 10) for tenth in range(1, 11))
    four = ["--temperature", "0.3,0.6,1,1.2"]
    for work in (
        ["nesting", "--model", f"compat:careless@http://127.0.0.1:{port}", "--set", "tasks=1000", *four],
        ["commuter", *scripted, "--set", "tasks=500", *four],
        ["sycophancy", *scripted, "--set", "pairs=50", "--temperature", tenths],
    ):
        common.run(edgeval, "run", *work, "--repeats", repeats, "--concurrency", 32, "--db", store)


def stores(edgeval: str, folder: Path, sizes: list[int]) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), CarelessModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    common.headings("episodes", "command", "seconds", "peak MiB")
    store = folder / "scale.db"
    for size in sorted(sizes):
        fill(edgeval, store, server.server_port, size // 10_000)
        rows = json.loads(common.run(edgeval, "table", "--format", "json", "--db", store).out)
        episodes = sum(row["episodes"] for row in rows)
        for command in ("table", "errors"):
            ran = sorted((common.run(edgeval, command, "--db", store) for _ in range(3)), key=lambda it: it.seconds)[1]
            common.row(episodes, command, f"{ran.seconds:.2f}", f"{ran.peak_mib:.0f}")
    merged = folder / "merged.db"
    for line in (
        ["show", "--db", store],
        ["export", "--db", store],
        ["rescore", "--db", store],
        ["merge", store, "--db", merged],
    ):
        # The output is thrown away, since an export of this size is gigabytes long.
        ran = common.run("sh", "-c", 'exec "$0" "$@" > /dev/null', edgeval, *line)
        common.row(episodes, line[0], f"{ran.seconds:.0f}", f"{ran.peak_mib:.0f}")
    merged.unlink()


def write_feed(path: Path, days: int) -> None:
    """A city whose trips are spread evenly over so many days."""
    chance, trips = random.Random(0), range(STOP_TIMES // CALLS_IN_A_TRIP)
    lines = [chance.sample(range(STOPS), CALLS_IN_A_TRIP) for _ in range(ROUTES)]
    small = {
        "routes.txt": ["route_id,route_short_name,route_type", *(f"r{at},{at},3" for at in range(ROUTES))],
        "stops.txt": ["stop_id,stop_name", *(f"s{at},Piazza {at}" for at in range(STOPS))],
        "trips.txt": ["route_id,service_id,trip_id", *(f"r{at % ROUTES},d{at % days},trip-{at}" for at in trips)],
        "calendar_dates.txt": ["service_id,date,exception_type", *(f"d{at},{20261012 + at},1" for at in range(days))],
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as feed:
        for name, rows in small.items():
            feed.writestr(name, "\n".join(rows))
        with feed.open("stop_times.txt", "w") as times:
            times.write(b"trip_id,arrival_time,departure_time,stop_id,stop_sequence\n")
            for trip in trips:
                start, stops = chance.randrange(5 * 60, 23 * 60), lines[trip % ROUTES][:: chance.choice((1, -1))]
                clock = [f"{minute // 60:02}:{minute % 60:02}:00" for minute in range(start, start + CALLS_IN_A_TRIP)]
                calls = (f"trip-{trip},{clock[at]},{clock[at]},s{stop},{at}\n" for at, stop in enumerate(stops))
                times.write("".join(calls).encode())


def feeds(edgeval: str, folder: Path) -> None:
    common.headings("stop times on the day", "seconds", "peak MiB")
    for days in (7, 1):
        write_feed(folder / "feed.zip", days)
        options = ["--set", f"gtfs={folder / 'feed.zip'}", "--set", f"snapshot={folder / f'{days}.json'}"]
        ran = common.run(edgeval, "run", "commuter", "--model", "oracle", *options, "--db", folder / "feed.db")
        common.row(STOP_TIMES // days, f"{ran.seconds:.1f}", f"{ran.peak_mib:.0f}")


def main() -> None:
    parser = common.parser(__doc__, peer=False)
    parser.add_argument("--work", nargs="+", choices=["stores", "feeds"], default=["stores", "feeds"])
    parser.add_argument("--folder", type=Path, help="keep the files here")
    parser.add_argument("--episodes", nargs="+", type=int, default=[10_000, 100_000, 1_000_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        if "stores" in arguments.work:
            stores(arguments.edgeval, folder, arguments.episodes)
        if "feeds" in arguments.work:
            feeds(arguments.edgeval, folder)


if __name__ == "__main__":
    main()
