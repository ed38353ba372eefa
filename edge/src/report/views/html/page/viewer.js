// The dialog that steps through a list of episodes. The address says which list, and which episode.

const EPISODES_LISTED_IN_A_ROW = 20;
const VERDICT_ORDER = ["failed", "errored", "passed"];
const VERDICT_SIGNS = { passed: "✓", failed: "✗", errored: "?" };

function hasFaultyField(episode, at) {
  const isFaulty = ([shape, ...faulty]) => data.shapes[shape].id === at["of-schema"] && faulty.includes(Number(at["of-field"]));
  return episode.calls.some(isFaulty);
}

// The episodes that fit every `of-` part of the address. Failures come first, but a search keeps its order.
async function chosenEpisodes(at) {
  const matches = at["of-search"] && (await searchTranscripts(at["of-search"]));
  const tests = Object.entries({
    "of-suite": (episode, label) => episode.row.inSuite.label === label,
    "of-row": (episode, id) => episode.row.id === id,
    "of-task": (episode, name) => episode.task.name === name,
    "of-group": (episode, name) => episode.group === name,
    "of-mistake": (episode, id) => episode.mistakes.includes(id),
    "of-schema": (episode) => hasFaultyField(episode, at),
    "of-ending": isUnfinished,
    "of-search": (episode) => !matches || matches.has(episode),
  }).filter(([part]) => part in at);
  const list = episodes.filter((episode) => tests.every(([part, test]) => test(episode, at[part])));
  const order = (episode) => VERDICT_ORDER.indexOf(verdictOf(episode));
  return matches ? list : list.sort((a, b) => order(a) - order(b));
}

function chosenFindings(at) {
  if (at["of-mistake"]) return (finding) => finding.mistake === at["of-mistake"];
  if (at["of-schema"]) return (finding) => data.shapes[finding.shape]?.id === at["of-schema"] && finding.field === Number(at["of-field"]);
  return () => !at["of-search"];
}

// Every episode of this one's task, row by row.
function acrossRows(episode, isOpen) {
  const { task } = episode;
  const episodeLink = (other) => {
    const verdict = verdictOf(other);
    const attributes = {
      href: changed({ "of-suite": task.suite.label, "of-task": task.name, episode: other.id }),
      class: `chip ${verdict}`,
      "aria-label": `repeat ${other.repeat} ${verdict}`,
      "aria-current": other === episode ? true : null,
    };
    return el("a", attributes, VERDICT_SIGNS[verdict]);
  };
  const line = ([row, own]) => {
    const all = own.length > EPISODES_LISTED_IN_A_ROW && link(taskTarget(task, row), `all ${figure(own.length)}`);
    return el("li", {}, own.slice(0, EPISODES_LISTED_IN_A_ROW).map(episodeLink), all, " ", row.name);
  };
  const rows = [...groupBy(task.episodes, (other) => other.row)];
  const summary = el("summary", {}, `This task has ${counted(task.episodes.length, "episode")} in ${counted(rows.length, "row")}`);
  return el("details", { class: "across", open: isOpen ? "" : null }, summary, el("ul", {}, rows.map(line)));
}

// Marks the words of a search wherever one piece of text has them whole.
function markMatches(root, words) {
  const pattern = patternOf(words);
  for (const text of [...root.querySelectorAll("pre, pre *, p")].flatMap((node) => [...node.childNodes])) {
    const match = text instanceof Text && pattern.exec(text.data);
    if (!match) continue;
    const own = text.splitText(match.index);
    own.splitText(match[0].length);
    own.parentElement.closest("details")?.setAttribute("open", "");
    own.replaceWith(el("mark", { class: "match" }, own.data));
  }
}

const viewer = {
  title: el("h2", { id: "viewer-title" }),
  place: el("span", { class: "faint", role: "status" }),
  body: el("div", { class: "body", tabindex: 0, role: "group", "aria-label": "Transcript" }),
  list: [],
  position: 0,
};

function stepViewer(step) {
  const { list } = viewer;
  if (list.length < 2) return;
  viewer.position = (viewer.position + step + list.length) % list.length;
  goInPlace(href({ ...address(), episode: list[viewer.position].id }));
}

function closeViewer(event) {
  event.preventDefault();
  go(changed({}));
}

const stepButtons = [
  el("button", { class: "control", click: () => stepViewer(-1) }, "Previous"),
  el("button", { class: "control", click: () => stepViewer(1) }, "Next"),
];

const dialog = el(
  "dialog",
  {
    "aria-labelledby": viewer.title.id,
    cancel: closeViewer,
    click: (event) => event.target === dialog && closeViewer(event),
  },
  el("div", { class: "head" }, viewer.title, bar(el("button", { class: "control", click: closeViewer }, "Close"), stepButtons, viewer.place)),
  viewer.body,
);

// On the document, since the element that had the focus may have gone with the last transcript.
document.addEventListener("keydown", (event) => {
  if (!dialog.open || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (event.key === "ArrowLeft") stepViewer(-1);
  if (event.key === "ArrowRight") stepViewer(1);
});

function showEpisode(episode, transcript, at) {
  const { list, position, title, place, body } = viewer;
  const isWholeTask = "of-task" in at && !("of-row" in at);
  const focused = document.activeElement;
  show(title, `${episode.task.name} · ${episode.row.name}`);
  show(place, `${figure(position + 1)} of ${figure(list.length)} · repeat ${episode.repeat} · `, el("code", {}, `edgeval show ${episode.id}`));
  show(body, acrossRows(episode, isWholeTask), transcriptView(episode, transcript, chosenFindings(at)));
  if (at["of-search"]) markMatches(body, at["of-search"]);
  if (!dialog.open) dialog.showModal();
  if (!dialog.contains(focused)) body.focus();
  body.scrollTop = 0;
  if (!isWholeTask) body.querySelector(".chosen, .match")?.scrollIntoView({ block: "center" });
}

// `isLatest` says whether the address is still the one that this was called for.
async function drawViewer(at, isLatest) {
  if (!Object.keys(at).some(isViewerPart)) return dialog.close();
  const list = await chosenEpisodes(at);
  const position = at.episode ? list.findIndex((episode) => episode.id === at.episode) : 0;
  const episode = list[position];
  const transcript = episode && (await transcriptOf(episode));
  if (!isLatest()) return;
  Object.assign(viewer, { list, position });
  for (const button of stepButtons) button.hidden = list.length < 2;
  if (episode) {
    // The address then names this very transcript, even if the list later has others before it.
    history.replaceState(null, "", href({ ...at, episode: episode.id }));
    return showEpisode(episode, transcript, at);
  }
  show(viewer.title, "No such episode");
  show(viewer.place);
  show(viewer.body, hint("This report has no such episode. The link may be from another report."));
  if (!dialog.open) dialog.showModal();
}
