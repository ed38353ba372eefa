// One transcript, with each wrong call beside the expected one.
//
// `context` has the episode's `findings`, and `isChosen`, which says whether a finding is the one
// that the reader asked for.

function callText(call, markView) {
  const run = ([text, marked]) => (marked.length === 0 ? text : markView(text, marked));
  return [" ", call.runs.map(run)];
}

function writtenView(call, { findings, isChosen }) {
  const mark = (text, marked) => {
    const own = marked.map((at) => findings[at]);
    return el("mark", { class: own.some(isChosen) ? "chosen" : null, title: own.map((finding) => finding.text).join("\n") }, text);
  };
  const isWrongTool = call.expected?.every((expected) => expected.name !== call.name);
  return el("pre", { class: "written" }, el(isWrongTool ? "mark" : "b", {}, call.name || "(no name)"), callText(call, mark));
}

function expectedView(expected, writtenName) {
  const name = el(expected.name === writtenName ? "b" : "ins", {}, expected.name);
  return el("pre", { class: "expected" }, name, callText(expected, (text) => el("ins", {}, text)));
}

function sideBySide(written, expected) {
  const side = (heading, content) => el("div", {}, el("div", { class: "role" }, heading), content);
  return el("div", { class: "sides" }, side("written", written), side("expected", expected));
}

const findingView = (finding, { isChosen }) => el("p", { class: isChosen(finding) ? "finding chosen" : "finding" }, finding.text);

function callView(call, context) {
  const own = call.findings.map((at) => context.findings[at]);
  const isNeedless = own.some((finding) => ["unexpected_call", "repeated_call"].includes(finding.class));
  const expected = call.expected?.map((one) => expectedView(one, call.name)) ?? (isNeedless && hint("No such call."));
  const written = writtenView(call, context);
  return [
    expected ? sideBySide(written, expected) : written,
    call.written && el("pre", { class: "faint" }, `as the model wrote it, for the rewritten tool: ${call.written}`),
    own.map((finding) => findingView(finding, context)),
  ];
}

function messageView(message, context) {
  const role = [message.role, message.name, message.refused && "(refused)"].filter(isShown).join(" ");
  // These may be long, and so scroll by themselves.
  const isBackground = ["system", "tool"].includes(message.role);
  return el(
    "div",
    { class: `message ${message.role}${message.refused ? " refused" : ""}` },
    el("div", { class: "role" }, role),
    message.reasoning && details("thinking", el("pre", { class: "faint" }, message.reasoning)),
    message.text && el("pre", isBackground ? { class: "long", tabindex: 0 } : {}, message.text),
    (message.calls ?? []).map((call) => callView(call, context)),
  );
}

function turnEndView({ omitted, answer }) {
  const setting = ([name, value]) => el("pre", {}, `${name}: ${JSON.stringify(value)}`);
  return [
    omitted.map((expected) => el("div", { class: "message" }, sideBySide(hint("No such call."), expectedView(expected)))),
    answer && el("div", { class: "message answer" }, el("div", { class: "role" }, "expected answer"), Object.entries(answer).map(setting)),
  ];
}

function transcriptView(episode, { reason, ending, messages, subAgents, judgement, findings, turnEnds }, isChosen) {
  const context = { findings, isChosen };
  const conversation = (own) => own.map((message) => messageView(message, context));
  const withTurnEnd = (view, at) => [view, turnEnds.filter((end) => end.after === at + 1).map(turnEndView)];
  const calls = messages.flatMap((message) => message.calls ?? []);
  const inCalls = new Set(calls.flatMap((call) => call.findings));
  const verdict = verdictOf(episode);
  return [
    el("p", {}, el("b", { class: `outcome ${verdict}` }, `${verdict[0].toUpperCase()}${verdict.slice(1)}: `), reason),
    messages.length === 0 ? hint("The imported file has no transcript.") : conversation(messages).map(withTurnEnd),
    subAgents.map((own, at) => details(`Sub-agent ${at + 1}`, conversation(own))),
    judgement?.replies.map((text) => messageView({ role: "judge", name: judgement.judge, text }, context)),
    findings.filter((_, at) => !inCalls.has(at)).map((finding) => findingView(finding, context)),
    messages.length > 0 && hint(`Ending: ${ending}.`),
  ];
}
