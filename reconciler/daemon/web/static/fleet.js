// The grid of nodes and chips. In a large fleet, nodes with problems come first, so that they are easy to find.

import { byId, count, dim, draw, element } from "./dom.js";

const STATE_SYMBOLS = { used: "", free: "", unschedulable: "-", unhealthy: "✗", isolated: "⊘", degraded: "!", resetting: "↻", unknown: "?" };
const STATE_LABELS = { used: "in use" };
const tiles = new Map();

const hasProblem = (node) => Boolean(node.note) || node.chips.some(([, state]) => STATE_SYMBOLS[state]);

export function drawFleet({ nodes, named: showWorkloads }, selected) {
  const filter = byId("filter").value.trim().toLowerCase();
  const shown = nodes.filter(
    (node) => `${node.name} ${node.pool ?? ""}`.toLowerCase().includes(filter) && (!byId("only-problems").checked || hasProblem(node)),
  );
  const groups = new Map([["Nodes with problems", []]]);
  for (const node of shown) {
    const poolTitle = node.pool ? `Pool ${node.pool}` : "No pool";
    const title = !showWorkloads && hasProblem(node) ? "Nodes with problems" : poolTitle;
    if (!groups.has(title)) groups.set(title, []);
    groups.get(title).push(node.name);
    drawTile(node, selected?.node === node.name ? selected : null, showWorkloads);
  }
  const present = new Set(nodes.map((node) => node.name));
  for (const name of tiles.keys()) if (!present.has(name)) tiles.delete(name);

  const filled = [...groups].filter(([, names]) => names.length);
  byId("fleet").className = showWorkloads ? "named" : "dense";
  draw(byId("fleet"), [filled, nodes.length], () =>
    filled.length
      ? filled.flatMap(([title, names]) => [
          element("h3", "", `${title} `, dim(count(names.length, "node"))),
          element("div", "tiles", ...names.map((name) => tiles.get(name))),
        ])
      : [dim(nodes.length ? "No node matches the filter." : "The cluster has no NPU nodes.")],
  );
  drawLegend(nodes);
}

function drawTile(node, selected, showWorkloads) {
  if (!tiles.has(node.name)) tiles.set(node.name, element("div", "node"));
  const tile = tiles.get(node.name);
  tile.dataset.node = node.name;
  tile.classList.toggle("noted", Boolean(node.note));
  draw(tile, [node, selected, showWorkloads], () => {
    const label = element("button", `label ${selected?.chip === "" ? "selected" : ""}`, element("bdi", "", node.name));
    label.title = [node.name, node.note].filter(Boolean).join(": ");
    const chips = node.chips.map(([id, state, workload]) => {
      const chip = element("button", `chip ${state} ${selected?.chip === `${id}` ? "selected" : ""}`, STATE_SYMBOLS[state] + workload);
      chip.dataset.chip = id;
      chip.title = chip.ariaLabel = `${node.name} chip ${id}: ${STATE_LABELS[state] ?? state} ${workload}`.trim();
      return chip;
    });
    return [label, element("div", "chips", ...chips), showWorkloads && node.note && element("span", "note", node.note)];
  });
}

function drawLegend(nodes) {
  const counts = Object.fromEntries(Object.keys(STATE_SYMBOLS).map((state) => [state, 0]));
  for (const node of nodes) for (const [, state] of node.chips) counts[state] += 1;
  draw(byId("legend"), counts, () =>
    Object.entries(counts)
      .filter(([, number]) => number)
      .map(([state, number]) =>
        element("span", "", element("span", `chip ${state}`, STATE_SYMBOLS[state]), `${number.toLocaleString("en")} ${STATE_LABELS[state] ?? state}`),
      ),
  );
}
