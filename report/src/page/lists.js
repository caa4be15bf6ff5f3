// The lists and tables. Each starts short, and grows on request.

import { oddColour, oddFirst } from "./nodes.js";
import { coloured, counted, fill, grouped, make, size, time } from "./text.js";
import { describeAttempt, wentWrong } from "./timeline.js";

const FIRST_LENGTH = 50;
const GROWTH = 10;
/** The endings of runs whose names are not their words. */
const ENDINGS = { out_of_time: "out of time", killed: "killed without a word", unknown: "its log is missing" };

/** The lists that the user has made longer, by their ids. */
const lengths = new Map();

/** Fills a section with the first items, and hides it if there are none. */
function showList(id, items, draw) {
  const length = lengths.get(id) ?? FIRST_LENGTH;
  const section = fill(id, ...draw(items.slice(0, length))).parentElement;
  section.hidden = items.length === 0;
  // The button stays the same element, so that it keeps the keyboard's focus.
  const button = section.querySelector("button") ?? section.appendChild(make("button", ""));
  const isLast = items.length <= length * GROWTH;
  button.textContent = `Show ${isLast ? "all" : `${grouped(length * GROWTH)} of`} ${grouped(items.length)}`;
  button.hidden = items.length <= length;
  button.onclick = () => {
    lengths.set(id, length * GROWTH);
    dispatchEvent(new Event("longer-list"));
  };
}

function entry([title, detail, ...texts]) {
  const heading = make("div", "", make("b", "", title), " ", make("span", "faint", detail));
  return make("div", "entry", heading, ...texts.map((text) => make("pre", "", text)));
}

function table(headings, rows) {
  const row = (tag, cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell)));
  return make("table", "", row("th", headings), ...rows.map((cells) => row("td", cells)));
}

/** What is still going on comes first. */
export function showAlerts({ outages, long_runs, seconds }) {
  const lasted = ({ start, end }) => time((end ?? seconds) - start);
  const outage = (it) => {
    const outcome = it.end === null ? "held back and probing for" : it.recovered ? "over after" : "not over after";
    return [it, `Runs failed on ${counted(it.nodes, "node")} at once`, `${outcome} ${lasted(it)}`, it.cause];
  };
  const longRun = (it) => {
    const how = `${it.end === null ? "has been running" : "ran"} on ${it.node} for ${lasted(it)}`;
    return [it, it.unit, `${how}; no other had taken more than ${time(it.longest_peer)}`];
  };
  const alerts = [...outages.map(outage), ...long_runs.map(longRun)];
  alerts.sort(([a], [b]) => (a.end !== null) - (b.end !== null));
  showList("alerts", alerts, (some) => some.map(([, ...words]) => entry(words)));
}

/** The remarks stand beside the name, where a narrow screen shows them too. */
function nodeCells(node) {
  const { name, cores, tasks, bytes, busy_seconds, rank, strikes, placement } = node;
  const remarks = [
    ...node.remarks,
    placement?.local_byte_share != null && `${Math.floor(100 * placement.local_byte_share)}% read locally`,
    placement?.missed_bytes > 0 && "copies missing or damaged",
  ];
  const swatch = oddColour(node) ? [coloured("swatch", oddColour(node))] : [];
  const title = make("div", "", ...swatch, name, " ", make("span", "faint", remarks.filter(Boolean).join(", ")));
  return [title, cores, grouped(tasks), size(bytes), time(busy_seconds), rank, strikes];
}

function runCells({ start, seconds, wait_seconds, ending, error, node_count, failures }, place) {
  const how = [ENDINGS[ending] ?? ending, ending !== "cancelled" && error?.split("\n")[0]].filter(Boolean).join(": ");
  const title = make("div", "", `${place + 1} `, make("span", "faint", how));
  return [title, time(start), time(seconds), time(wait_seconds), grouped(node_count), grouped(failures)];
}

function failedUnit({ stage, name, failures, nodes, cause, given_up }) {
  const tries = failures > 0 ? [`failed ${counted(failures, "time")} on ${nodes.join(", ")}`] : [];
  return entry([name, [stage, ...tries, given_up ? "given up" : "not given up"].join("; "), cause]);
}

export function showLists({ attempts, runs, counters, faults, failed_units, nodes: allNodes }, nodes) {
  const strikes = (node) =>
    entry([
      node.name,
      (node.strikes > 0 ? counted(node.strikes, "strike") : "passed its trial") +
        (node.blacklisted ? ", blacklisted" : ""),
      ...node.strike_causes,
    ]);
  const struck = nodes.filter((node) => node.strike_causes.length > 0);
  showList("strikes", struck, (some) => some.map(strikes));

  const names = new Set(nodes.map((node) => node.name));
  const units = failed_units.filter((unit) => nodes === allNodes || unit.nodes.some((name) => names.has(name)));
  units.sort((a, b) => b.given_up - a.given_up);
  showList("failed-units", units, (some) => some.map(failedUnit));

  const failed = attempts.filter((attempt) => (wentWrong(attempt) || attempt.wrong_units) && names.has(attempt.node));
  const failure = (attempt) => entry([...describeAttempt(attempt), attempt.cause ?? ""]);
  showList("failures", failed.reverse(), (some) => some.map(failure));

  const headings = ["node", "cores", "tasks", "bytes", "busy", "rank", "strikes"];
  showList("nodes", oddFirst(nodes), (some) => [table(headings, some.map(nodeCells))]);

  const runHeadings = ["run", "from", "time", "waited", "nodes", "failed or lost"];
  const listedRuns = runs.length > 1 ? runs : [];
  showList("runs", listedRuns, (some) => [table(runHeadings, some.map(runCells))]);

  const counts = Object.entries(counters).flatMap(([group, amounts]) =>
    Object.entries(amounts).map(([name, amount]) => [`${group}, ${name}`, grouped(amount)]),
  );
  const fired = faults.map(({ fault, fired }) => [`fault ${fault}`, grouped(fired)]);
  showList("counters", [...fired, ...counts], (some) => [table(["name", "count"], some)]);
}
