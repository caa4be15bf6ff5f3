// The top of the page: what the job is, how far it has come, and where its time went.

import { oddColour, oddFirst } from "./nodes.js";
import { coloured, counted, date, fill, grouped, legendItem, make, printable, sentence, size, time } from "./text.js";
import { wentWrong } from "./timeline.js";

const ODD_NODES_NAMED = 5;
const SHARES = [
  ["waiting", "waiting for workers", "amber"],
  ["reading", "reading", "teal"],
  ["computing", "computing", "blue"],
  ["writing", "writing", "purple"],
  ["tail", "the tail", "orange"],
  ["other", "other", "grey"],
];

const finishedShare = (stage) => (stage.units > 0 ? stage.finished_units / stage.units : 1);

export function showStatus(status, notice) {
  fill("status", status).dataset.status = status;
  fill("notice", notice).hidden = !notice;
}

/** `trouble` says why the report may be out of date, if it may. */
export function showHeader({ job, output, command, unix_time, status, policy, emulated, error, stages }, trouble) {
  const current = stages.find((stage) => stage.running_units > 0);
  const progress = current ? `${current.name} ${Math.floor(100 * finishedShare(current))}%` : status;
  document.title = printable(`${output.split("/").findLast(Boolean) ?? job}: ${trouble ?? progress}`);
  fill("job", job);
  fill("setting", `${policy} policy${emulated ? ", emulated" : ""}`);
  fill("error", error ?? "").hidden = !error;
  const facts = [
    ["output", output],
    ["command", command],
    [status === "running" ? "as of" : "ended", unix_time && date(unix_time)],
  ];
  const known = facts.filter(([, value]) => value);
  fill("about", ...known.flatMap(([name, value]) => [make("dt", "", name), make("dd", "", value)]));
}

function stageRow(stage) {
  const { name, units, finished_units, redoing_units, failed_units, running_units, running_work, moved_bytes } = stage;
  const parts = [
    [finished_units < units ? "blue" : "teal", finishedShare(stage)],
    // Units that are redone keep their place, so that the bar never goes back.
    ["orange", redoing_units / units],
    ["red", failed_units / units],
    ["sky", redoing_units > 0 ? 0 : running_work / units],
  ];
  const words = [
    redoing_units > 0 && `${grouped(redoing_units)} to be redone`,
    failed_units > 0 && `${grouped(failed_units)} failed`,
    running_units > 0 && `${grouped(running_units)} running`,
    running_units > 0 && moved_bytes > 0 && `${size(moved_bytes)} read and written`,
  ];
  const bar = parts.filter(([, share]) => share > 0).map(([colour, share]) => coloured("", colour, share));
  return [name, bar, `${grouped(finished_units)} of ${counted(units, "unit")}`, words.filter(Boolean).join(", ")];
}

/** The time left is shown only if the report `isCurrent`. */
export function showProgress({ status, seconds, seconds_left, stages, coming_stages, nodes, attempts }, isCurrent) {
  const current = stages.find((stage) => stage.seconds_left !== null);
  const left = [
    ["left", seconds_left],
    [`left in ${current?.name}`, current?.seconds_left ?? null],
  ];
  const known = left.filter(([, value]) => isCurrent && value !== null);
  // Two figures that are nearly the same would only puzzle.
  if (known.length > 1 && seconds_left < 1.1 * current.seconds_left) known.pop();
  const working = status === "running" ? nodes.filter((node) => node.connected) : nodes;
  const figures = [
    ["time", time(seconds)],
    ...known.map(([name, value]) => [name, time(value)]),
    ["nodes", grouped(working.length)],
    ["cores", grouped(working.reduce((sum, node) => sum + node.cores, 0))],
    ["attempts", grouped(attempts.length)],
    ["failed or lost", grouped(attempts.filter(wentWrong).length)],
  ];
  fill("figures", ...figures.map(([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value))));
  const rows = [...stages.map(stageRow), ...coming_stages.map(({ name }) => [name, [], "not started"])];
  const cells = ([name, bar, count, activity]) => [
    make("span", "", name),
    make("div", "bar", ...bar),
    make("span", "faint", count),
    ...(activity ? [make("span", "faint activity", activity)] : []),
  ];
  fill("stages", ...rows.flatMap(cells));
}

export function showOddNodes({ status, nodes }) {
  const odd = oddFirst(nodes.filter(oddColour));
  const named = odd.slice(0, ODD_NODES_NAMED).map((node) => {
    const remarks = node.remarks.join(", ") || counted(node.strike_causes.length, "strike");
    return make("li", "", coloured("swatch", oddColour(node)), make("b", "", node.name), ` ${remarks}`);
  });
  const more = odd.length > named.length ? [make("li", "faint", `and ${grouped(odd.length - named.length)} more`)] : [];
  const isDeserted = status === "running" && !nodes.some((node) => node.connected);
  const deserted = isDeserted ? [make("li", "", "No worker is connected; marla worker JOB adds one.")] : [];
  fill("odd-nodes", ...deserted, ...named, ...more);
}

export function showDiagnosis({ diagnosis, attempts, status }) {
  if (!diagnosis) {
    const isWaiting = status === "running" && attempts.length === 0;
    fill("causes", isWaiting ? "The job is waiting for workers." : "Nothing has been measured.");
    return;
  }
  const whole = SHARES.reduce((sum, [part]) => sum + diagnosis.seconds[part], 0);
  const shares = SHARES.map(([part, name, colour]) => ({ name, colour, share: diagnosis.seconds[part] / whole }));
  fill("shares", ...shares.map(({ colour, share }) => coloured("", colour, share)));
  fill(
    "share-legend",
    ...shares.map(({ name, colour, share }) => legendItem(colour, `${name} ${Math.round(100 * share)}%`)),
  );
  // A finding may begin with a name, which keeps its case.
  const causes = diagnosis.causes.length > 0 ? diagnosis.causes : [diagnosis];
  fill(
    "causes",
    ...causes.map(({ finding, advice }) => make("p", "", `${finding}. `, make("b", "", sentence(advice)))),
    ...diagnosis.lesser_causes.map(({ finding }) => make("p", "", make("span", "faint", "minor: "), `${finding}.`)),
  );
}
