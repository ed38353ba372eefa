// What every view shares. Text enters the page only as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const episodes = data.episodes.map(([id, row, task, repeat, passed, calls], at) => ({ id, row, task, repeat, passed, calls, at }));

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) node.append(child);
  return node;
}

const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const show = (node, ...children) => node.replaceChildren(fill(document.createDocumentFragment(), {}, children));
const hint = (text) => el("p", { class: "faint" }, text);

function percent(rate) {
  if (rate == null) return "";
  const whole = Math.round(100 * rate);
  return whole === 0 && rate > 0 ? "<1%" : whole === 100 && rate < 1 ? ">99%" : `${whole}%`;
}

const figure = (amount) =>
  amount == null ? "" : amount.toLocaleString("en-US", amount < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
const blend = (from, to, share) => `background: color-mix(in srgb, var(${to}) ${100 * share}%, var(${from}))`;

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

// Draws the first `step` items into `container`, and gives a button that draws the next.
function paged(container, items, step, draw) {
  let shown = 0;
  const more = el("button", { class: "control", click: next });
  function next() {
    fill(container, {}, items.slice(shown, (shown += step)).map(draw));
    more.hidden = shown >= items.length;
    more.textContent = `Show more (${figure(items.length - shown)} left)`;
  }
  next();
  return more;
}

function chooser(label, names, chosen, choose) {
  const options = names.map((name, at) => el("option", { selected: at === chosen ? "" : null }, name));
  return el("select", { "aria-label": label, change: (event) => choose(event.target.selectedIndex) }, options);
}
