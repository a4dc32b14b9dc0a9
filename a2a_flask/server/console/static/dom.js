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

/** For a button whose first click gives it another meaning: a double click is one click. */
export function clickOnce(element) {
  element.addEventListener("click", (event) => {
    if (event.detail < 2) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  });
  return element;
}

/** A button that shows a cross, and is read out as `label`. */
export const cross = (label, onClick) =>
  Object.assign(button("button.quiet", onClick, "×"), { ariaLabel: label, title: label });

/** A link only for a web address. Any other scheme could run something, and stays text. */
export function link(url, label = url) {
  if (!/^https?:\/\//i.test(url)) return el("span", label === url ? url : `${label} (${url})`);
  const anchor = el("a", label);
  return Object.assign(anchor, { href: url, title: url, target: "_blank", rel: "noreferrer" });
}

export const json = (value) => el("pre.json", JSON.stringify(value, null, 2));

/** Give a parent these children. Those already in place are not touched, and so keep the focus. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export const shortId = (id) => `…${id.slice(-8)}`;
