// Shows the report that is in the page, or else follows the master's.

import { drawRanks, drawThroughput } from "./charts.js";
import { showAlerts, showDiagnosis, showLists, showProgress, showStatus } from "./sections.js";
import { byId, fill } from "./text.js";
import { drawTimeline } from "./timeline.js";

const POLL_MILLISECONDS = 1000;

let shown = JSON.parse(byId("report").textContent);

function show() {
  if (!shown) return;
  const nodes = shown.nodes.filter((node) => node.name.includes(byId("filter").value));
  showProgress(shown);
  showAlerts(shown);
  showDiagnosis(shown);
  showLists(shown, nodes);
  drawTimeline(shown, nodes);
  drawThroughput(shown);
  drawRanks(shown, nodes);
}

/** An attempt that has ended never changes, so only those from the first running one on are asked for again. */
async function fetchReport() {
  const known = shown?.attempts ?? [];
  const running = known.findIndex((attempt) => attempt.outcome === "running");
  const settled = known.slice(0, running < 0 ? known.length : running);
  const headers = { Authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };
  const answer = await fetch(`status?runs=all&attempts=${settled.length}`, { headers });
  const report = await answer.json();
  return { ...report, attempts: settled.concat(report.attempts) };
}

async function follow() {
  const asked = performance.now();
  const report = await fetchReport().catch(() => null);
  shown = report ?? shown;
  show();
  const gone =
    "The master does not answer: the job has ended, or the tunnel has. See marla status, or marla report --html.";
  fill("notice", gone).hidden = report !== null;
  if (!report) showStatus("unknown");
  if (report && report.status !== "running") return;
  // A large job is asked less often, so that watching it stays cheap.
  const took = performance.now() - asked;
  setTimeout(follow, Math.max(POLL_MILLISECONDS - took, Math.min(3 * took, 30 * POLL_MILLISECONDS)));
}

byId("filter").addEventListener("input", show);
addEventListener("resize", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
if (shown) show();
else follow();
