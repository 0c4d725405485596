// The progress of MaintenancePlans, rollouts and returns to service.

import { badge, byId, clock, count, dim, draw, element } from "./dom.js";

export function drawMaintenance({ maintenance }) {
  byId("maintenance").hidden = !maintenance.length;
  draw(byId("maintenance"), maintenance, () => maintenance.map(work));
}

function work({ title, state, reason, done, total, nodes }) {
  const bar = element("progress");
  Object.assign(bar, { max: total || 1, value: done, ariaLabel: title });
  return element(
    "div",
    "work",
    element("div", "heading", element("h2", "", title), badge(state), bar, dim(`${done} of ${count(total, "node")} done`)),
    reason && element("p", "warning", reason),
    ...nodes.map((node) =>
      element(
        "p",
        node.state === "failed" ? "error" : "",
        element("code", "", node.name),
        dim(` ${node.phase} since ${clock(node.since)} `),
        node.reason,
      ),
    ),
  );
}
