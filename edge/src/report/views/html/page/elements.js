// Making elements and formatting figures. Text enters the page only as text nodes.

const isShown = (child) => child != null && child !== false && child !== "";

// An attribute whose value is a function is a listener for the event of that name.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (isShown(child)) node.append(child);
  }
  return node;
}

const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function show(node, ...children) {
  node.replaceChildren(fill(document.createDocumentFragment(), {}, children));
}

// Sentences that are also written for the terminal have their names between backticks.
const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? el("code", {}, part) : part));

const hint = (...children) => el("p", { class: "faint" }, children);

function percent(rate) {
  if (rate == null) return "";
  const whole = Math.round(100 * rate);
  if (whole === 0 && rate > 0) return "<1%";
  if (whole === 100 && rate < 1) return ">99%";
  return `${whole}%`;
}

// Halves are rounded away from zero, as in the terminal. Adding zero turns -0 into 0.
const inPoints = (share) => Math.sign(share) * Math.round(Math.abs(100 * share)) + 0;

const points = ({ mean, low, high }) => `${inPoints(mean)} (${inPoints(low)} to ${inPoints(high)})`;

// Halves are rounded to even, as in the terminal's intervals.
const intervalEnd = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0, roundingMode: "halfEven" });

const range = (low, high) => low != null && `${intervalEnd.format(100 * low)}–${intervalEnd.format(100 * high)}%`;

function figure(amount) {
  if (amount == null) return "";
  const digits = amount < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 };
  return amount.toLocaleString("en-US", digits);
}

const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

const blend = (from, to, share) => `background: color-mix(in srgb, var(${to}) ${100 * share}%, var(${from}))`;

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

const distinct = (items) => [...new Set(items)];
