// Helpers that build the page. They add text only as text nodes: the Content Security Policy forbids HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const created = document.createElement(tag);
  if (className) created.className = className;
  created.append(...children.filter(Boolean));
  return created;
}

export const dim = (text) => element("span", "dim", text);
export const badge = (state) => element("span", `badge ${state.replaceAll(" ", "-")}`, state);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const lastDrawn = new WeakMap();

/** Redraws `target` only if its data has changed, so that text selections and scroll positions are kept. */
export function draw(target, data, children) {
  const text = JSON.stringify(data);
  if (lastDrawn.get(target) === text) return;
  lastDrawn.set(target, text);
  target.replaceChildren(...children().filter(Boolean));
}

export function clock(seconds) {
  const moment = new Date(seconds * 1000);
  const today = moment.toDateString() === new Date().toDateString();
  const day = today ? {} : { month: "short", day: "numeric" };
  return moment.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}

export function duration(seconds) {
  if (seconds < 10) return `${Math.max(seconds, 0).toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}
