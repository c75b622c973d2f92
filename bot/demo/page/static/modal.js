// The current person's modal. The views under the top one keep their forms, and so what was typed into them.

import { blocks } from "./blocks.js";
import { $, h } from "./dom.js";
import { carryOver, readValues, showErrors } from "./fields.js";
import { act, store } from "./store.js";
import { plain } from "./text.js";

const forms = new Map(); // by view id
const topView = () => store.scene.modals[store.user].at(-1);
const close = (everything) => act("close", { view: topView().id, everything });

const dialog = h("dialog", {
  oncancel(event) {
    if (store.online) {
      event.preventDefault(); // the server closes it, so that the two agree
      close(true);
    }
  },
});
document.body.append(dialog);

export function renderModal() {
  const open = Object.values(store.scene.modals).flat();
  for (const id of forms.keys()) if (!open.some((view) => view.id === id)) forms.delete(id);
  const view = topView();
  if (!view || !store.online) return dialog.close();

  const old = forms.get(view.id);
  const form = old?.dataset.hash === view.hash ? old : draw(view);
  if (old && form !== old) carryOver(old, form);
  forms.set(view.id, form);
  if (dialog.open && dialog.firstChild === form) return;
  dialog.setAttribute("aria-label", plain(view.title));
  dialog.replaceChildren(form);
  if (!dialog.open) dialog.showModal();
  $("input, textarea, select", form)?.focus({ preventScroll: true });
}

function draw(view) {
  async function onsubmit(event) {
    event.preventDefault();
    if (!view.submit || form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    const answer = await act("submit", { view: view.id, values: readValues(form) });
    form.ariaBusy = "false";
    if (answer) showErrors(form, answer.errors);
  }
  const dismiss = { type: "button", "aria-label": "Dismiss", onclick: () => close(true) };
  const stacked = store.scene.modals[store.user].length > 1;
  const closeLabel = view.close ? plain(view.close) : stacked ? "Back" : "Close";
  const form = h(
    "form",
    { "data-hash": view.hash, onsubmit },
    h("header", {}, h("h2", {}, plain(view.title)), h("button.icon", dismiss, "×")),
    h("div.content", {}, blocks(view.blocks, { view: view.id })),
    h(
      "footer",
      {},
      h("button.button", { type: "button", onclick: () => close(false) }, closeLabel),
      view.submit && h("button.button.primary", {}, plain(view.submit)),
    ),
  );
  return form;
}
