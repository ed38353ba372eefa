// The dialog that shows one transcript of a list, with its wrong values marked.

const dialog = el("dialog", { "aria-label": "Transcript", click: (event) => event.target === dialog && dialog.close() });
let unpacked = { batch: -1 };
let latestView = 0;

async function transcriptOf(episode) {
  const batch = Math.floor(episode.at / data.batch);
  if (unpacked.batch !== batch) {
    const bytes = Uint8Array.from(atob(data.batches[batch]), (character) => character.charCodeAt(0));
    unpacked = { batch, all: new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json() };
  }
  return (await unpacked.all)[episode.at % data.batch];
}

function callView(call, findings, isChosen) {
  const run = ([text, marked]) =>
    marked.length === 0
      ? text
      : el("mark", { class: marked.some(isChosen) ? "chosen" : null, title: marked.map((at) => findings[at].text).join("\n") }, text);
  return [
    el("pre", {}, el("b", {}, call.name || "(no name)"), " ", call.runs.map(run)),
    call.written && el("pre", { class: "faint" }, `as the model wrote it, for the rewritten tool: ${call.written}`),
    call.findings.map((at) => el("p", { class: "finding" }, findings[at].text)),
  ];
}

function messageView(message, findings, isChosen) {
  const role = [message.role, message.name, message.refused && "(refused)"].filter(Boolean).join(" ");
  return el(
    "div",
    { class: `message ${message.role}${message.refused ? " refused" : ""}` },
    el("div", { class: "role" }, role),
    message.reasoning && el("details", {}, el("summary", { class: "role" }, "thinking"), el("pre", { class: "faint" }, message.reasoning)),
    message.text && el("pre", {}, message.text),
    (message.calls ?? []).map((call) => callView(call, findings, isChosen)),
  );
}

function transcriptView({ reason, ending, messages, errands, judgement, findings }, passed, focus) {
  const isChosen = (at) => !focus || (findings[at].shape === focus.shape && findings[at].field === focus.field);
  const inCalls = new Set(messages.flatMap((message) => (message.calls ?? []).flatMap((call) => call.findings)));
  const verdict = passed == null ? "Errored" : passed ? "Passed" : "Failed";
  return [
    el("p", {}, el("b", { class: verdict.toLowerCase() }, `${verdict}: `), reason),
    messages.length === 0 ? hint("The imported file has no transcript.") : messages.map((one) => messageView(one, findings, isChosen)),
    errands.map((own, at) => el("details", {}, el("summary", {}, `Sub-agent ${at + 1}`), own.map((one) => messageView(one, findings, isChosen)))),
    judgement?.replies.map((text) => messageView({ role: "judge", name: judgement.judge, text })),
    findings.filter((_, at) => !inCalls.has(at)).map((finding) => el("p", { class: "finding" }, finding.text)),
    messages.length > 0 && hint(`Ending: ${ending}.`),
  ];
}

// Failures come first, then outages. `focus` is the shape and field that was clicked, if one was.
function openEpisodes(suite, list, focus) {
  if (list.length === 0) return;
  const order = (episode) => (episode.passed === false ? 0 : episode.passed == null ? 1 : 2);
  const sorted = [...list].sort((a, b) => order(a) - order(b));
  const [title, place, body] = [el("h2"), el("span", { class: "faint" }), el("div", { class: "body" })];
  let at = 0;
  async function go(step) {
    at = (at + step + sorted.length) % sorted.length;
    const [episode, view] = [sorted[at], ++latestView];
    const transcript = await transcriptOf(episode);
    if (view !== latestView) return;
    show(title, `${suite.tasks[episode.task][0]} · ${suite.rows[episode.row].name}`);
    show(place, `${at + 1} of ${figure(sorted.length)} · repeat ${episode.repeat} · edgeval show ${episode.id}`);
    show(body, transcriptView(transcript, episode.passed, focus));
    body.scrollTop = 0;
    body.querySelector("mark.chosen")?.scrollIntoView({ block: "center" });
  }
  const control = (name, click) => el("button", { class: "control", click }, name);
  const steps = sorted.length > 1 && [control("Previous", () => go(-1)), control("Next", () => go(1))];
  show(dialog, el("header", {}, title, el("div", { class: "bar" }, control("Close", () => dialog.close()), steps, place)), body);
  dialog.onkeydown = ({ key }) => void (key === "ArrowLeft" ? go(-1) : key === "ArrowRight" && go(1));
  dialog.showModal();
  go(0);
}

const openRow = (suite, row) => openEpisodes(suite, suite.own.filter((episode) => suite.rows[episode.row] === row));
