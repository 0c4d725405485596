// The grid of nodes and chips. Nodes in trouble come first, so that none hides among a thousand.

import { byId, count, dim, draw, element } from "./dom.js";

const SIGNS = { used: "", free: "", unhealthy: "✗", isolated: "⊘", degraded: "!", resetting: "↻", unknown: "?" };
const WORDS = { used: "in use" };
const tiles = new Map();

const isTroubled = (node) => Boolean(node.note) || node.chips.some(([, state]) => SIGNS[state]);

export function drawFleet({ nodes, named }, selected) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const shown = nodes.filter(
    (node) => `${node.name} ${node.pool ?? ""}`.toLowerCase().includes(wanted) && (!byId("troubled").checked || isTroubled(node)),
  );
  const groups = new Map([["In trouble", []]]);
  for (const node of shown) {
    const title = !named && isTroubled(node) ? "In trouble" : node.pool ? `Pool ${node.pool}` : "No pool";
    if (!groups.has(title)) groups.set(title, []);
    groups.get(title).push(node.name);
    drawTile(node, selected?.node === node.name ? selected : null, named);
  }
  const present = new Set(nodes.map((node) => node.name));
  for (const name of tiles.keys()) if (!present.has(name)) tiles.delete(name);

  const filled = [...groups].filter(([, names]) => names.length);
  byId("fleet").className = named ? "named" : "dense";
  draw(byId("fleet"), [filled, nodes.length], () =>
    filled.length
      ? filled.flatMap(([title, names]) => [
          element("h3", "", `${title} `, dim(count(names.length, "node"))),
          element("div", "tiles", ...names.map((name) => tiles.get(name))),
        ])
      : [dim(nodes.length ? "No node matches." : "The cluster has no NPU nodes.")],
  );
  drawLegend(nodes);
}

function drawTile(node, selected, named) {
  if (!tiles.has(node.name)) tiles.set(node.name, element("div", "node"));
  const tile = tiles.get(node.name);
  tile.dataset.node = node.name;
  tile.classList.toggle("noted", Boolean(node.note));
  draw(tile, [node, selected, named], () => {
    const label = element("button", `label ${selected?.chip === "" ? "selected" : ""}`, element("bdi", "", node.name));
    label.title = [node.name, node.note].filter(Boolean).join(": ");
    const chips = node.chips.map(([id, state, workload]) => {
      const chip = element("button", `chip ${state} ${selected?.chip === `${id}` ? "selected" : ""}`, SIGNS[state] + workload);
      chip.dataset.chip = id;
      chip.title = chip.ariaLabel = `${node.name} chip ${id}: ${WORDS[state] ?? state} ${workload}`.trim();
      return chip;
    });
    return [label, element("div", "chips", ...chips), named && node.note && element("span", "note", node.note)];
  });
}

function drawLegend(nodes) {
  const tally = Object.fromEntries(Object.keys(SIGNS).map((state) => [state, 0]));
  for (const node of nodes) for (const [, state] of node.chips) tally[state] += 1;
  draw(byId("legend"), tally, () =>
    Object.entries(tally)
      .filter(([, number]) => number)
      .map(([state, number]) =>
        element("span", "", element("span", `chip ${state}`, SIGNS[state]), `${number.toLocaleString("en")} ${WORDS[state] ?? state}`),
      ),
  );
}
