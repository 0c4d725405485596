// Polls the daemon, and draws the applications and the findings.

import { badge, byId, clock, count, dim, draw, element } from "./dom.js";
import { drawFleet } from "./fleet.js";
import { drawMaintenance } from "./maintenance.js";
import { drawDetail, drawMoves } from "./moves.js";

const POLL_MS = 2000;
const ROW_STYLES = { "+": "added", "~": "changed", "±": "removed", "-": "removed" };

let overview = null;
let selected = null; // { node, chip }; `chip` is a chip's number, or "" for the whole node

async function get(path) {
  // Rebuild the base URL, because a browser refuses to fetch relative to a URL that contains credentials.
  const response = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(15000) });
  if (!response.ok) throw new Error(`the reconciler answered ${response.status}`);
  return response.json();
}

async function refresh() {
  try {
    overview = await get("page/overview");
    drawAll();
    await showSelected();
    showConnection(overview.current ? "live" : "stale", overview.current ? "Live" : "The cluster cannot be reached; this data may be out of date");
  } catch {
    showConnection("stale", `The reconciler does not answer${overview ? `; this data is from ${clock(overview.now)}` : ""}`);
  }
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

function showConnection(state, text) {
  document.body.className = state;
  draw(byId("liveness"), text, () => [text]);
}

function drawAll() {
  const { handler: faultLeader, findings, moreFindings, names: applications } = overview;
  draw(byId("fault-leader"), faultLeader, () => [faultLeader ? `faults are handled by ${faultLeader}` : element("span", "warning", "no reconciler is handling faults")]);
  draw(byId("findings"), [findings, moreFindings], () => [
    findings.length && element("section", "", ...findings.map(finding), moreFindings && dim(`and ${moreFindings} more; to see all, run: reconciler status`)),
  ]);
  draw(byId("applications"), applications, () => applications.map(applicationCard));
  drawMaintenance(overview);
  drawFleet(overview, selected);
  drawMoves(overview);
}

const finding = ([severity, text]) => element("p", severity, text);
const commit = (id, uncommitted) => element("code", "", (id?.slice(0, 7) ?? "the working tree") + (id && uncommitted ? "+" : ""));

function applicationCard(application) {
  const known = application.state !== "unknown";
  const drift = application.drift ? `, ${application.drift} caused by drift` : "";
  return element(
    "section",
    "application",
    element(
      "div",
      "heading",
      element("h2", "", application.name),
      badge(known || application.leader ? application.state : "not running"),
      application.revision && commit(application.revision, application.uncommitted),
      dim([application.origin, count(application.objects, "object")].filter(Boolean).join(" · ")),
    ),
    element(
      "p",
      "dim",
      ...(application.syncedAt ? ["Last synced ", commit(application.synced), ` at ${clock(application.syncedAt)}`] : ["Never fully synced"]),
      application.leader ? ` · kept in sync by ${application.leader}` : known && " · a dry run",
    ),
    ...application.findings.map(finding),
    application.pending && element("h3", "", `${count(application.pending, "pending change")}${drift}`),
    application.pending && element("pre", "diff", ...application.diff.map((row) => element("div", ROW_STYLES[row.trim()[0]], row))),
    application.abridged && dim("The diff is truncated; to see all of it, run: reconciler plan"),
  );
}

async function showSelected() {
  const requested = selected;
  const detail = requested && (await get(`page/detail?${new URLSearchParams(requested)}`));
  if (requested === selected) drawDetail(detail, overview.now);
}

function select(choice) {
  selected = choice;
  if (!overview) return;
  const focused = document.activeElement.closest(".node");
  drawFleet(overview, selected);
  focused?.querySelector(".selected")?.focus();
  showSelected().then(() => selected && byId("detail").scrollIntoView({ block: "nearest" }), refresh);
}

byId("fleet").addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button) select({ node: button.closest(".node").dataset.node, chip: button.dataset.chip ?? "" });
});
byId("detail").addEventListener("click", ({ target }) => target.matches(".close") && select(null));
document.addEventListener("keydown", ({ key }) => key === "Escape" && select(null));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
for (const id of ["filter", "only-problems"]) byId(id).addEventListener("input", () => overview && drawFleet(overview, selected));
poll();
