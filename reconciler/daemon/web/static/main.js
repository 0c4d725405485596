import { badge, byId, clock, count, dim, draw, element } from "./dom.js";
import { drawFleet } from "./fleet.js";
import { drawDetail, drawMoves } from "./moves.js";

const POLL_MS = 2000;
const ROW_STYLES = { "+": "added", "~": "changed", "±": "removed", "-": "removed" };

let overview = null;
let selected = null; // a node, and a chip's number or ""

async function get(path) {
  // By its parts: a browser refuses to fetch relative to an address that holds the token.
  const answer = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(15000) });
  if (!answer.ok) throw new Error(`the loop answered ${answer.status}`);
  return answer.json();
}

async function refresh() {
  try {
    overview = await get("page/overview");
    drawAll();
    await showSelected();
    tell(overview.current ? "live" : "stale", overview.current ? "Live" : "The cluster is out of reach; this may be out of date");
  } catch {
    tell("stale", `The loop does not answer${overview ? `; this is as of ${clock(overview.now)}` : ""}`);
  }
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

function tell(state, text) {
  document.body.className = state;
  draw(byId("liveness"), text, () => [text]);
}

function drawAll() {
  const { handler, findings, moreFindings, names } = overview;
  draw(byId("handler"), handler, () => [handler ? `faults are handled by ${handler}` : element("span", "warning", "no loop is handling faults")]);
  draw(byId("findings"), [findings, moreFindings], () => [
    findings.length && element("section", "", ...findings.map(finding), moreFindings && dim(`and ${moreFindings} more; see: reconciler status`)),
  ]);
  draw(byId("names"), names, () => names.map(nameCard));
  drawFleet(overview, selected);
  drawMoves(overview);
}

const finding = ([severity, text]) => element("p", severity, text);
const commit = (id, uncommitted) => element("code", "", (id?.slice(0, 7) ?? "the working tree") + (id && uncommitted ? "+" : ""));

function nameCard(name) {
  const known = name.state !== "unknown";
  const drift = name.drift ? `, of which ${name.drift} drift` : "";
  return element(
    "section",
    "name",
    element(
      "div",
      "heading",
      element("h2", "", name.name),
      badge(known || name.leader ? name.state : "no loop"),
      name.revision && commit(name.revision, name.uncommitted),
      dim([name.origin, count(name.objects, "object")].filter(Boolean).join(" · ")),
    ),
    element(
      "p",
      "dim",
      ...(name.syncedAt ? ["Last synced ", commit(name.synced), ` at ${clock(name.syncedAt)}`] : ["Never synced whole"]),
      name.leader ? ` · kept in sync by ${name.leader}` : known && " · a dry run",
    ),
    ...name.findings.map(finding),
    name.pending && element("h3", "", `${count(name.pending, "pending change")}${drift}`),
    name.pending && element("pre", "diff", ...name.diff.map((row) => element("div", ROW_STYLES[row.trim()[0]], row))),
    name.abridged && dim("There is more; see: reconciler plan"),
  );
}

async function showSelected() {
  const asked = selected;
  const detail = asked && (await get(`page/detail?${new URLSearchParams(asked)}`));
  if (asked === selected) drawDetail(detail, overview.now);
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
for (const id of ["filter", "troubled"]) byId(id).addEventListener("input", () => overview && drawFleet(overview, selected));
poll();
