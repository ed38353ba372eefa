// All that the page shows follows from its address, so that links, Back and reloading just work.
//
// `suite` and `view` choose a view, and its filters have names of their own. The parts that start
// with `of-` choose a list of episodes to open over it, and `episode` chooses one of those.

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

const isViewerPart = (name) => name.startsWith("of-") || name === "episode";

// The address without the open transcript.
const viewAddress = () => Object.fromEntries(Object.entries(address()).filter(([name]) => !isViewerPart(name)));

const href = (parts) => `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => isShown(value)))}`;

// The present view with these changes; null takes a part away.
const changed = (changes) => href({ ...viewAddress(), ...changes });

const viewOf = (suite, view, more = {}) => href({ suite: suite.label, view, ...more });

function go(target) {
  location.hash = target;
}

// For a step that Back should pass over, such as one letter of a filter.
function goInPlace(target) {
  location.replace(target);
}

// Thrown where the address names something that this report does not have.
class NotInReport extends Error {}

function found(value, what) {
  if (value == null) throw new NotInReport(`This report has no such ${what}. The link may be from another report.`);
  return value;
}

// The row that a part of the address names, or `usual` if it names none.
const chosenRow = (id, rows, usual) => (id == null ? usual : found(rows.find((row) => row.id === id), "row"));
