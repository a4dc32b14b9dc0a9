// Elements are built here, from nodes and strings. A string is always text.

export const byId = (id) => document.getElementById(id);

/** `el("p.hint", "text")`. Children that are null, undefined, false or empty are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function button(selector, onClick, ...children) {
  const element = el(selector, ...children);
  element.type = "button";
  element.addEventListener("click", onClick);
  return element;
}

/** A link only for a web address. Any other scheme could run something, and stays text. */
export function link(url, label = url) {
  if (!/^https?:\/\//i.test(url)) return el("span", label === url ? url : `${label} (${url})`);
  const anchor = el("a", label);
  return Object.assign(anchor, { href: url, title: url, target: "_blank", rel: "noreferrer" });
}

export const json = (value) => el("pre.json", JSON.stringify(value, null, 2));

export const stateName = (state) =>
  state.replace("TASK_STATE_", "").replaceAll("_", " ").toLowerCase();

export function badge(state) {
  const element = el("span.state", stateName(state));
  element.dataset.state = stateName(state);
  return element;
}

export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}
