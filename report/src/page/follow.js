// Keeps a live page's report up to date, and says when it cannot.

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 2500;

/** What may be wrong with the master: the page's status then, and its notice. */
const TROUBLES = {
  stalled: [
    "not answering",
    "The master is not answering: it may be paused or overloaded, or the tunnel may hang. This is its last report.",
  ],
  gone: [
    "unknown",
    "The master does not answer: it has ended, or the tunnel has. This is its last report; see marla status.",
  ],
  replaced: [
    "moved",
    "Another master has this port now, so the page's address has changed. marla status prints the new one.",
  ],
};

const wrongResults = ({ nodes }) => nodes.reduce((sum, node) => sum + node.wrong_units, 0);
const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

/**
 * The master holds the request for `wait` milliseconds, or until the job ends. So the ending is never missed, not even
 * by a tab whose timers the browser has slowed. An attempt that has ended never changes, so only those from the first
 * running one on are asked for again; unless results have since been proved wrong.
 */
async function fetchReport(latest, wait) {
  const known = latest?.attempts ?? [];
  const running = known.findIndex((attempt) => attempt.outcome === "running");
  const settled = known.slice(0, running < 0 ? known.length : running);
  const headers = { Authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };
  const answer = await fetch(`status?runs=all&attempts=${settled.length}&wait=${Math.round(wait)}ms`, { headers });
  if (answer.status === 401) return { trouble: TROUBLES.replaced };
  const report = await answer.json();
  if (settled.length > 0 && wrongResults(report) !== wrongResults(latest)) return fetchReport(null, 0);
  return { report: { ...report, attempts: settled.concat(report.attempts) } };
}

/** Calls `show` with the latest report, if there has been one, and with the trouble, if there is any. */
export async function follow(show) {
  let [latest, wait, lastCost] = [null, 0, 0];
  for (;;) {
    const asked = performance.now();
    const hasEnded = latest !== null && latest.status !== "running";
    const warn = () => hasEnded || show(latest, TROUBLES.stalled);
    const warning = setTimeout(warn, wait + lastCost + PATIENCE_MILLISECONDS);
    const { report, trouble } = await fetchReport(latest, wait).catch(() => ({
      trouble: TROUBLES.gone,
    }));
    clearTimeout(warning);
    latest = report ?? latest;
    if (!hasEnded || trouble === TROUBLES.replaced) show(latest, trouble);
    if (trouble === TROUBLES.replaced || latest?.status === "succeeded") return;
    // A job that has stopped or failed may be resumed on the same port, so the page keeps asking.
    if (trouble || latest.status !== "running") await pause(POLL_MILLISECONDS);
    // A large job is asked less often, so that watching it stays cheap. One slow answer may have been a stall.
    const cost = trouble ? 0 : Math.max(0, performance.now() - asked - wait);
    wait = Math.max(POLL_MILLISECONDS, Math.min(3 * cost, 3 * lastCost, 30 * POLL_MILLISECONDS));
    lastCost = Math.min(cost, 2 * lastCost + POLL_MILLISECONDS);
  }
}
