// The report's data, with each suite, row, task and episode linked to the others.

const data = JSON.parse(document.getElementById("data").textContent);

const episodes = data.episodes.map(([id, taskPlace, repeat, passed, ending, group, calls, mistakes], place) => ({
  id,
  taskPlace,
  repeat,
  passed,
  ending,
  group,
  // For each call, its tool's shape and then its faulty fields.
  calls,
  mistakes,
  place,
}));

const rowsById = new Map();

for (const suite of data.suites) {
  suite.tasks = suite.tasks.map(([name, isFailedByAll]) => ({ name, isFailedByAll, suite, episodes: [] }));
  suite.models = suite.rows.filter((row) => row.isModel);
  for (const row of suite.rows) {
    rowsById.set(row.id, row);
    row.inSuite = suite;
    row.own = episodes.slice(...row.span);
    for (const episode of row.own) {
      episode.row = row;
      episode.task = suite.tasks[episode.taskPlace];
      episode.task.episodes.push(episode);
    }
  }
}

function passesOf(list) {
  const scored = list.filter((episode) => episode.passed != null).length;
  const passed = list.filter((episode) => episode.passed).length;
  return { passed, scored, rate: scored > 0 ? passed / scored : null };
}

const isUnfinished = (episode) => episode.passed != null && episode.ending !== "answered";

const verdictOf = (episode) => (episode.passed == null ? "errored" : episode.passed ? "passed" : "failed");

function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

let latestBatch = { number: -1 };

async function transcriptOf(episode) {
  const number = Math.floor(episode.place / data.batchSize);
  if (latestBatch.number !== number) latestBatch = { number, transcripts: unpack(data.batches[number]) };
  const transcripts = await latestBatch.transcripts;
  return transcripts[episode.place % data.batchSize];
}
