// Links, filters, pages and explanations. On paper there are no controls, and nothing is paged.

const PAGE_SIZE = 50;

// Set while the views are drawn for printing. It collects the explanations that they use.
let paper = null;

const link = (target, ...children) => el("a", { href: target }, children);

const section = (id, heading, ...children) => el("section", { id: paper ? null : id }, el("h3", {}, heading), children);

const notesView = (notes) => notes.length > 0 && el("ul", { class: "notes" }, notes.map((note) => el("li", {}, prose(note))));

const bar = (...controls) => !paper && el("div", { class: "bar" }, controls);

// Sets the address's part `name`. `options` are pairs of a value and its text.
function chooser(label, name, options, chosen, alsoChanged = {}) {
  const option = ([value, text]) => el("option", { value, selected: value === (chosen ?? "") ? "" : null }, text);
  const change = (event) => go(changed({ [name]: event.target.value, page: null, at: null, ...alsoChanged }));
  const id = `choose-${name}`;
  return el("span", { class: "chooser" }, el("label", { for: id }, label), el("select", { id, change }, options.map(option)));
}

const rowOptions = (rows) => rows.map((row) => [row.id, row.name]);

// The items on the page that the address's `part` names, and the links to the other pages.
function paged(items, at, part = "page") {
  const pages = Math.ceil(items.length / PAGE_SIZE);
  if (paper || pages < 2) return { items, first: 0 };
  const page = Math.min(Math.max(Math.trunc(at[part]) || 1, 1), pages);
  const first = (page - 1) * PAGE_SIZE;
  const own = items.slice(first, first + PAGE_SIZE);
  const step = (text, to) => {
    const target = changed({ [part]: ((to + pages - 1) % pages) + 1 });
    return el("a", { id: `${part}-${text}`, class: "control", href: target }, `${text} page`);
  };
  const span = `${figure(first + 1)} to ${figure(first + own.length)} of ${figure(items.length)}`;
  return { items: own, first, pager: bar(step("Previous", page - 1), step("Next", page + 1), el("span", { class: "faint" }, span)) };
}

const meaningOf = (name, meanings = data.meanings) => (Object.hasOwn(meanings, name) ? meanings[name] : null);

// A word that opens one sentence about itself, right under it.
function term(text, meaning) {
  if (!meaning) return text;
  if (paper) {
    paper.meanings.set(text, meaning);
    return text;
  }
  const sentence = el("span", { class: "meaning", hidden: "" }, meaning);
  const click = ({ currentTarget }) => {
    sentence.hidden = !sentence.hidden;
    currentTarget.setAttribute("aria-expanded", !sentence.hidden);
  };
  return [el("button", { class: "term", title: meaning, "aria-expanded": false, click }, text), sentence];
}

const details = (summary, ...children) => el("details", { open: paper ? "" : null }, el("summary", {}, summary), children);
