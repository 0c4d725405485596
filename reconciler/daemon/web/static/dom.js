// Text only ever enters the page as text nodes, and the server's policy forbids any other way.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

export const dim = (text) => element("span", "dim", text);
export const badge = (state) => element("span", `badge ${state.replaceAll(" ", "-")}`, state);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const drawn = new WeakMap();

/** Draws only if the data has changed, so that a selection or a scroll position lasts. */
export function draw(target, data, children) {
  const text = JSON.stringify(data);
  if (drawn.get(target) === text) return;
  drawn.set(target, text);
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
