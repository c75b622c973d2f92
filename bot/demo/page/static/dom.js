// Builds elements. Strings only ever become text nodes, so nothing that a message says can become markup.

export const $ = (selector, root = document) => root.querySelector(selector);

/** `h("p.a.b", {title, onclick}, ...children)`. False and missing attributes and children are left out. */
export const h = (...parts) => build("http://www.w3.org/1999/xhtml", ...parts);
export const svg = (...parts) => build("http://www.w3.org/2000/svg", ...parts);

function build(namespace, selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const drawn = new WeakMap();

/** Makes `parent` hold one child per item. A child whose key is unchanged stays, with its focus and selection. */
export function reconcile(parent, items, keyOf, draw) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map(items.map((item) => [keyOf(item), before.get(keyOf(item)) ?? draw(item)]));
  for (const [key, child] of before) if (!after.has(key)) child.remove();
  [...after.values()].forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
  drawn.set(parent, after);
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}
