// Shows the report that is in the page, or else follows the master's.

import { drawRanks, drawThroughput } from "./charts.js";
import { follow } from "./follow.js";
import { showAlerts, showLists } from "./lists.js";
import { filtered, labeller } from "./nodes.js";
import { timeAxis } from "./plot.js";
import { showDiagnosis, showHeader, showOddNodes, showProgress, showStatus } from "./sections.js";
import { byId, counted, date, fill, grouped } from "./text.js";
import { drawTimeline } from "./timeline.js";

let shown = { report: null, trouble: null };

function show() {
  const { report, trouble } = shown;
  const [status, notice] = trouble ?? [report?.status, ""];
  showStatus(status ?? "", notice);
  if (!report) return;
  const nodes = filtered(report.nodes, byId("filter").value);
  const count = `${grouped(nodes.length)} of ${counted(report.nodes.length, "node")}`;
  fill("matches", nodes === report.nodes ? "" : nodes.length > 0 ? count : "No node matches");
  showHeader(report, trouble ? status : null);
  showProgress(report, !trouble);
  showOddNodes(report);
  showAlerts(report);
  showDiagnosis(report);
  showLists(report, nodes);
  const [axis, label] = [timeAxis(report), labeller(report.nodes)];
  drawTimeline(report, axis, nodes, label);
  drawThroughput(report, axis);
  drawRanks(axis, nodes, label);
}

function update(report, trouble) {
  shown = { report, trouble };
  show();
}

byId("filter").addEventListener("input", show);
addEventListener("resize", show);
addEventListener("longer-list", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);

const saved = JSON.parse(byId("report").textContent);
if (saved?.status === "running") {
  const when = saved.unix_time ? ` on ${date(saved.unix_time)}` : "";
  update(saved, ["snapshot", `This is a snapshot of the job as it was running${when}. It does not change.`]);
} else if (saved) {
  update(saved);
} else {
  follow(update);
}
