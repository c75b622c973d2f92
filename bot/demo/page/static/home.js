// The bot's Home tab, which each person has their own copy of.

import { blocks } from "./blocks.js";
import { $, reconcile } from "./dom.js";
import { act, store, update } from "./store.js";

export function openHome() {
  update({ atHome: true, thread: null, started: null });
  act("open_home");
}

export function renderHome() {
  const view = store.scene.homes[store.user];
  const scroller = $("#home .scroll");
  const top = scroller.scrollTop;
  $("#unpublished").hidden = Boolean(view);
  reconcile(
    $("#published"),
    view ? [view] : [],
    ({ hash }) => hash,
    () => blocks(view.blocks, { view: view.id }),
  );
  scroller.scrollTop = top;
}
