// What floats above the page: toasts, menus and confirm dialogs.

import { $, h } from "./dom.js";

export function toast(...content) {
  $(".toast")?.remove();
  const element = h("div.toast", { role: "status", popover: "manual", onclick: () => element.remove() }, content);
  document.body.append(element);
  element.showPopover();
  setTimeout(() => element.remove(), 7000);
}

/** `items` are `{label, choose}`. */
export function menu(anchor, items) {
  const entries = items.map(({ label, choose }) => {
    const onclick = () => {
      element.hidePopover();
      choose();
    };
    return h("button", { type: "button", role: "menuitem", onclick }, label);
  });
  const onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    entries.at((entries.indexOf(document.activeElement) + step) % entries.length).focus();
  };
  const ontoggle = (event) => event.newState === "closed" && element.remove();
  const element = h("div.menu", { role: "menu", popover: "auto", onkeydown, ontoggle }, entries);
  (anchor.closest("dialog") ?? document.body).append(element); // all that is outside an open dialog is inert
  const { right, bottom } = anchor.getBoundingClientRect();
  element.showPopover();
  element.style.left = `${Math.max(8, right - element.offsetWidth)}px`;
  element.style.top = `${Math.min(bottom + 4, innerHeight - element.offsetHeight - 8)}px`;
  entries[0].focus();
}

export function confirm({ title, text, yes, no, style }) {
  return new Promise((resolve) => {
    const onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
    const dialog = h(
      "dialog.confirm",
      { role: "alertdialog", "aria-label": title, onclose },
      h("header", {}, h("h2", {}, title)),
      h("div.content", {}, text),
      h(
        "footer",
        {},
        h("button.button", { onclick: () => dialog.close() }, no),
        h("button.button", { class: style ?? "primary", onclick: () => dialog.close("yes") }, yes),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}
