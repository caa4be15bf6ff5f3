// Which nodes are shown, in which order, and under which short names.

import { printable } from "./text.js";

/** The states that set a node apart, and the colour of each. The gravest comes first. */
const ODD_STATES = { blacklisted: "red", lost: "pink", silent: "orange" };
const LONGEST_LABEL = 16;

/** The colour of a node that stands out, or else null. */
export function oddColour({ state, slowdown, losses, wrong_units, strike_causes }) {
  if (ODD_STATES[state]) return ODD_STATES[state];
  if (losses > 0) return "pink";
  if (wrong_units > 0 || strike_causes.length > 0) return "red";
  return slowdown ? "orange" : null;
}

export function oddFirst(nodes) {
  const states = Object.keys(ODD_STATES);
  const gravity = ({ state }) => (states.includes(state) ? states.length - states.indexOf(state) : 0);
  const odd = nodes.filter(oddColour).sort((a, b) => gravity(b) - gravity(a) || b.slowdown - a.slowdown);
  return [...odd, ...nodes.filter((node) => !oddColour(node))];
}

/** Tests a name against one word of the filter: a part of a name, with ranges as in `w[50-59,3]`. */
function matcher(word) {
  const parts = word.split(/\[([\d\s,-]+)\]/);
  const literal = (text) => text.replace(/[^\w]/g, "\\$&");
  const pattern = new RegExp(parts.map((part, place) => (place % 2 ? "(\\d+)(?!\\d)" : literal(part))).join(""), "gi");
  const lists = parts.filter((_, place) => place % 2).map((list) => list.split(",").map((range) => range.split("-")));
  const holds = (list, number) => list.some(([low, high = low]) => Number(low) <= number && number <= Number(high));
  const fits = ([, ...numbers]) => numbers.every((number, place) => holds(lists[place], Number(number)));
  return (name) => [...name.matchAll(pattern)].some(fits);
}

/** The filter's words are parted by spaces or commas, and a node need match only one. */
export function filtered(nodes, filter) {
  const matchers = (filter.match(/(\[[^\]]*\]|[^\s,])+/g) ?? []).map(matcher);
  return matchers.length === 0 ? nodes : nodes.filter(({ name }) => matchers.some((matches) => matches(name)));
}

/** Gives a short label for a name. The parts that all long names share go first, since they tell none apart. */
export function labeller(nodes) {
  const partsOf = (name) => name.match(/[._-]*[^._-]*/g);
  const long = nodes.map(({ name }) => printable(name)).filter((name) => name.length > LONGEST_LABEL);
  const shared = long.map(partsOf).reduce((a, b) => a.filter((part) => b.includes(part)), partsOf(long[0] ?? ""));
  return (fullName) => {
    const name = printable(fullName);
    if (name.length <= LONGEST_LABEL) return name;
    const own = partsOf(name).map((part) => (part && long.length > 1 && shared.includes(part) ? "…" : part));
    const letters = [...own.join("").replace(/…+[._-]*/g, "…")];
    return (letters.length > LONGEST_LABEL ? [...letters.slice(0, 7), "…", ...letters.slice(-8)] : letters).join("");
  };
}
