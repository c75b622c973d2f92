// Text objects and rich text. The server has already turned mrkdwn into rich text.

import { formatDate } from "./dates.js";
import { h } from "./dom.js";
import { emoji } from "./emoji.js";
import { follow, name, store } from "./store.js";

const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">" };
const STYLES = { code: "code", bold: "strong", italic: "em", strike: "s", underline: "u" };
const PARTS = { rich_text_section: "p", rich_text_quote: "blockquote", rich_text_preformatted: "pre" };

export function plain(object) {
  const decoded = object.text.replace(/&(amp|lt|gt);/g, (entity) => ENTITIES[entity]);
  return object.emoji === false ? decoded : decoded.replace(/:([\w+-]+):/g, (_, code) => emoji(code));
}

export function text(object) {
  if (object.type === "rich_text") return h("div.text", {}, object.elements.map(part));
  return h("div.text", {}, h("p", {}, object.type === "raw_text" ? object.text : plain(object)));
}

export function link(url, ...label) {
  if (url.startsWith(store.scene.url)) {
    const onclick = (event) => {
      event.preventDefault();
      follow(url);
    };
    return h("a", { href: url, onclick }, label);
  }
  if (!/^(https?|mailto):/i.test(url)) return h("span", {}, label);
  return h("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, label);
}

function part({ type, elements, style, indent = 0, offset = 0 }) {
  if (type !== "rich_text_list") return h(PARTS[type], {}, elements.map(inline));
  const items = elements.map((item) => h("li", {}, item.elements.map(inline)));
  const list = style === "ordered" ? h("ol", { start: offset + 1 }, items) : h("ul", {}, items);
  list.style.marginLeft = `${indent * 1.4}em`;
  return list;
}

function inline(element) {
  const styles = Object.keys(STYLES).filter((style) => element.style?.[style]);
  return styles.reduce((inner, style) => h(STYLES[style], {}, inner), unstyled(element));
}

function unstyled(element) {
  const mention = (label, mine) => h("span.mention", { class: mine && "mine" }, label);
  switch (element.type) {
    case "link":
      return link(element.url, element.text ?? element.url);
    case "user":
      return mention(`@${name(element.user_id)}`, element.user_id === store.user);
    case "usergroup":
      return mention(`@${name(element.usergroup_id)}`);
    case "broadcast":
      return mention(`@${element.range}`, true);
    case "channel":
      return link(`${store.scene.url}archives/${element.channel_id}`, mention(`#${name(element.channel_id)}`));
    case "date":
      return h("time", {}, formatDate(element.timestamp, element.format));
    case "emoji":
      return emoji(element.name);
    default:
      return element.text;
  }
}
