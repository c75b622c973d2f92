// Block Kit's layout blocks and controls. `surface` says where a click happened: `{channel, ts}` or `{view}`.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { field } from "./fields.js";
import { confirm, menu } from "./overlays.js";
import { act } from "./store.js";
import { link, plain, text } from "./text.js";

const BLOCKS = {
  rich_text: text,
  input: field,
  image,
  data_visualization: chart,
  header: (block) => h("h3", {}, plain(block.text)),
  divider: () => h("hr"),
  context: ({ elements }) =>
    h(
      "div.context",
      {},
      elements.map((item) => (item.image_url ? image : text)(item)),
    ),
  actions: (block, surface) =>
    h(
      "div.actions",
      {},
      block.elements.map((item) => control(item, block, surface)),
    ),
  section: (block, surface) =>
    h(
      "div.section",
      {},
      h("div", {}, block.text && text(block.text), block.fields && h("div.columns", {}, block.fields.map(text))),
      block.accessory && control(block.accessory, block, surface),
    ),
  table: ({ rows, column_settings: columns = [] }) => {
    const row = (cells, index) =>
      h(
        "tr",
        {},
        cells.map((cell, at) => h(index ? "td" : "th", { class: columns[at]?.align }, text(cell))),
      );
    return h("div.table", {}, h("table", {}, h("tbody", {}, rows.map(row))));
  },
};

export const blocks = (list, surface) =>
  h(
    "div.blocks",
    {},
    list.map((block) => BLOCKS[block.type]?.(block, surface)),
  );

// The page loads nothing from elsewhere, so an image is shown by its description.
function image({ alt_text }) {
  return h("span.image", { role: "img", "aria-label": alt_text }, alt_text);
}

function control(element, { block_id }, surface) {
  async function press(option) {
    if (element.confirm && !(await confirmed(element.confirm))) return;
    const url = (option ?? element).url;
    if (url) link(url).click();
    await act("press", { ...surface, block_id, element, option });
  }
  if (element.type === "image") return image(element);
  if (element.type === "button") {
    return h("button.button", { type: "button", class: element.style, onclick: () => press() }, plain(element.text));
  }
  const items = element.options.map((option) => ({ label: text(option.text), choose: () => press(option) }));
  const opener = { type: "button", "aria-haspopup": "menu", onclick: (event) => menu(event.currentTarget, items) };
  if (element.type === "overflow") return h("button.button", { ...opener, "aria-label": "More options" }, "⋯");
  return h(
    "button.button",
    opener,
    plain(element.initial_option?.text ?? element.placeholder ?? { text: "Select" }),
    " ▾",
  );
}

const confirmed = (dialog) =>
  confirm({
    title: plain(dialog.title),
    text: text(dialog.text),
    yes: plain(dialog.confirm),
    no: plain(dialog.deny),
    style: dialog.style,
  });
