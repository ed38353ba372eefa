// Search over the names of tasks, and over all that is in the transcripts.

const SNIPPET_CHARACTERS = 60;

const joinedRuns = (call) => `${call.name} ${call.runs.map(([text]) => text).join("")}`;

function* textsOf(transcript) {
  for (const message of [transcript.messages, transcript.subAgents].flat(2)) {
    yield message.text;
    yield message.reasoning;
    for (const call of message.calls ?? []) {
      yield joinedRuns(call);
      yield call.written;
    }
  }
  yield* transcript.findings.map((finding) => finding.text);
  yield* transcript.judgement?.replies ?? [];
  yield transcript.reason;
}

// The words as they were typed, in any case and with any white space between them. Calls are shown
// indented, so there may also be white space around the punctuation of JSON.
function patternOf(words) {
  const parts = words.match(/[{}[\]:,]|[^\s{}[\]:,]+/g) ?? [];
  const isPunctuation = (part) => /^[{}[\]:,]$/.test(part);
  const gap = (at) => (at === 0 ? "" : isPunctuation(parts[at - 1]) || isPunctuation(parts[at]) ? "\\s*" : "\\s+");
  const escaped = (part) => part.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  return new RegExp(parts.map((part, at) => gap(at) + escaped(part)).join(""), "iu");
}

// The text before the first match, the match, and the text after it.
function snippet(transcript, pattern) {
  for (const text of textsOf(transcript)) {
    const match = text && pattern.exec(text);
    if (!match) continue;
    const end = match.index + match[0].length;
    const from = Math.max(0, match.index - SNIPPET_CHARACTERS);
    const to = end + SNIPPET_CHARACTERS;
    const before = (from > 0 ? "…" : "") + text.slice(from, match.index);
    const after = text.slice(end, to) + (to < text.length ? "…" : "");
    // A copy, since a slice would keep the whole text in memory.
    return structuredClone([before, match[0], after]);
  }
  return null;
}

// Transcripts are unpacked a batch at a time and then let go, so a search needs little memory.
async function scanTranscripts(search) {
  const pattern = patternOf(search.words);
  for (const [number, batch] of data.batches.entries()) {
    const transcripts = await unpack(batch);
    if (search !== latestSearch) return;
    transcripts.forEach((transcript, at) => {
      const parts = snippet(transcript, pattern);
      if (parts) search.snippets.set(episodes[number * data.batchSize + at], parts);
    });
  }
}

let latestSearch = null;

// Gives a snippet for each episode that has the words. A search for other words stops this one.
async function searchTranscripts(words) {
  if (latestSearch?.words !== words) {
    latestSearch = { words, snippets: new Map() };
    latestSearch.done = words.trim() && scanTranscripts(latestSearch);
  }
  const search = latestSearch;
  await search.done;
  return search.snippets;
}

function matchingTasks(words, at) {
  const tasks = data.suites.flatMap((suite) => suite.tasks).filter((task) => includesText(task.name, words.trim()));
  const { items, pager } = paged(tasks, at, "tasks");
  const columns = [
    column("task", (task) => link(taskTarget(task), task.name), "name"),
    column("suite", (task) => task.suite.label, "text"),
    column("episodes", (task) => figure(task.episodes.length)),
  ];
  return section("found-tasks", `${counted(tasks.length, "task")} with that in the name`, pager, table("Tasks found", columns, items));
}

function matchingTranscripts(words, at) {
  const { items, pager } = paged([...latestSearch.snippets], at);
  const columns = [
    column("task", ([episode]) => link(changed({ "of-search": words, episode: episode.id }), episode.task.name), "name"),
    column("row", ([{ row }]) => [row.name, " ", el("small", {}, row.inSuite.label)], "words"),
    column("verdict", ([episode]) => el("span", { class: verdictOf(episode) }, verdictOf(episode)), "text"),
    column("first match", ([, [before, match, after]]) => [before, el("mark", { class: "match" }, match), after], "words"),
  ];
  const heading = `${counted(latestSearch.snippets.size, "transcript")} with that text`;
  return section("found-transcripts", heading, pager, table("Transcripts found", columns, items));
}

function searchView(_, { q: words = "", ...at }) {
  if (!words.trim()) return hint("Type a word or a phrase into the search box.");
  return [matchingTasks(words, at), matchingTranscripts(words, at)];
}
