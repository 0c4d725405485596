// The timeline of moves, and the details of the selected chip or node.

import { badge, byId, clock, dim, draw, duration, element } from "./dom.js";

export function drawMoves({ moves, moreMoves, now }) {
  draw(byId("moves"), [moves, moreMoves, moves.some((move) => !move.doneAt) && now], () => [
    moves.length ? timeline(moves, now) : dim("No pod has been moved."),
    moreMoves && dim(`and ${moreMoves} more; to see all, run: reconciler status`),
  ]);
}

export function drawDetail(detail, now) {
  byId("detail").hidden = !detail;
  if (!detail) return;
  draw(byId("detail"), detail, () => {
    const close = element("button", "close", "×");
    close.ariaLabel = "Close";
    const pods = detail.pods.map((pod) => element("p", "", element("code", "", pod.name), dim(` ${pod.state}`)));
    const history = detail.history.map((entry) =>
      element(
        "p",
        "",
        dim(entry.until ? `${clock(entry.from)}, for ${duration(entry.until - entry.from)} ` : `Since ${clock(entry.from)} `),
        `${entry.chip || "the node"}: ${entry.text}`,
      ),
    );
    return [
      element("div", "heading", element("h2", "", detail.title), badge(detail.state === "used" ? "in use" : detail.state), close),
      detail.note && element("p", "warning", detail.note),
      ...detail.faults.map((fault) => element("p", "error", fault)),
      detail.maintenance.length && element("h3", "", "Planned work"),
      ...detail.maintenance.map((text) => element("p", "", text)),
      element("h3", "", "Pods"),
      ...(pods.length ? pods : [dim("None.")]),
      element("h3", "", "Fault history"),
      ...(history.length ? history : [dim("No faults are recorded.")]),
      detail.moves.length && element("h3", "", "Pods moved from here"),
      ...detail.moves.map((move) => element("p", "", dim(`${clock(move.noticedAt)} `), element("code", "", move.pod), dim(` ${move.state}`))),
    ];
  });
}

function timeline(moves, now) {
  return element(
    "ol",
    "timeline",
    ...moves.map((move) =>
      element(
        "li",
        move.state,
        element("div", "heading", dim(clock(move.noticedAt)), badge(move.state)),
        element("code", "", move.pod),
        element("p", "", `from ${[move.node || "the queue", move.chips.join(", ")].join(" ")} `, dim(move.fault)),
        stages(move, now),
        element("p", "dim", move.reason),
      ),
    ),
  );
}

/** Draws how long each stage took. A move ends when the replacement is Ready, even if the old pod still exists. */
function stages(move, now) {
  const end = move.doneAt ?? now;
  const issued = Math.min(move.issuedAt ?? end, end);
  const gone = Math.max(Math.min(move.goneAt ?? end, end), issued);
  const detached = Math.min(move.detachedAt ?? issued, issued);
  const ready = Math.min(move.readyAt ?? issued, issued);
  const spans = move.detachedAt
    ? [["waiting", detached - move.noticedAt], ["starting", ready - detached], ["waiting", issued - ready], ["stopping", end - issued]]
    : [["waiting", issued - move.noticedAt], ["stopping", gone - issued], ["starting", end - gone]];
  const parts = spans.map(([stage, seconds]) => {
    const part = element("span", stage);
    part.style.flexGrow = Math.max(seconds * 1000, 0);
    part.title = `${stage}: ${duration(seconds)}`;
    return part;
  });
  return element("div", "stages", element("div", "bar", ...parts), dim(duration(end - move.noticedAt)));
}
