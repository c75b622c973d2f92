// Draws the whole page from the store, whenever the store changes.

import { blocks } from "./blocks.js";
import { $, h, reconcile } from "./dom.js";
import { renderFrame } from "./frame.js";
import { renderHome } from "./home.js";
import { renderModal } from "./modal.js";
import { menu, toast } from "./overlays.js";
import { Pane } from "./pane.js";
import { connect, messagesIn, myChannels, name, store, title, update } from "./store.js";

const channelPane = new Pane($("#channel"));
const threadPane = new Pane($("#thread"));
const CHIPS = 8; // further suggestions go in a menu
let newest = null; // the ts of the last message that has been drawn

function render() {
  const channel = myChannels().find(({ id }) => id === store.channel);
  if (!channel) return update({ channel: myChannels()[0].id, thread: null });
  const messages = messagesIn(channel.id);
  if (store.started && messages.some(({ thread }) => thread === store.started)) {
    return update({ thread: store.started, started: null });
  }
  document.body.classList.toggle("threaded", Boolean(store.thread));
  $("#thread").hidden = !store.thread;
  $("#channel").hidden = store.atHome;
  $("#home").hidden = !store.atHome;
  renderFrame();
  renderHome();
  renderChannel(channel, messages);
  renderThread(channel, messages);
  renderModal();
  announceHiddenAnswers();
}

function renderChannel(channel, messages) {
  const { scene } = store;
  const home = channel.id === scene.home;
  const direct = channel.kind === "im";
  const about = [
    channel.kind === "group" && "Private",
    channel.shared && "Shared",
    `${channel.members.length} members`,
  ];
  $("#channel h2").textContent = title(channel);
  $("#channel .about").textContent = direct ? "Direct message" : about.filter(Boolean).join(" · ");
  $("#welcome").hidden = !home;
  $("#empty").hidden = home || messages.length > 0;
  channelPane.input.placeholder = `Message ${title(channel)} as ${name(store.user)}`;

  renderSuggestions(scene.suggestions[direct ? "dm" : channel.id] ?? []);

  const threads = Map.groupBy(messages, ({ thread }) => thread);
  channelPane.show({ channel: channel.id }, threads.get(null) ?? [], ({ ts }) => threads.get(ts) ?? []);
  for (const article of channelPane.log.children) article.classList.toggle("open", article.dataset.ts === store.thread);
}

function renderSuggestions(all) {
  const send = (text) => channelPane.send(text.startsWith("/") ? text : `@${name(store.scene.bot)} ${text}`);
  const chip = (text) => h("button", { title: text, onclick: () => send(text) }, text);
  const more = (texts) => {
    const items = texts.map((label) => ({ label, choose: () => send(label) }));
    return h("button", { "aria-haspopup": "menu", onclick: (event) => menu(event.currentTarget, items) }, "More…");
  };
  const chips = all.length > CHIPS ? [...all.slice(0, CHIPS), all.slice(CHIPS)] : all;
  reconcile($("#suggestions"), chips, String, (item) => (Array.isArray(item) ? more(item) : chip(item)));
}

function renderThread(channel, messages) {
  const inThread = messages.filter(({ ts, thread }) => store.thread && [ts, thread].includes(store.thread));
  $("#thread .about").textContent = title(channel);
  threadPane.show({ channel: channel.id, thread: store.thread }, inThread);
}

/** A private answer to a click may land in a pane that is closed or scrolled away, and look like no answer at all. */
function announceHiddenAnswers() {
  const { messages } = store.scene;
  const answer = messages.findLast(({ only, ts }) => only === store.user && newest !== null && ts > newest);
  newest = messages.at(-1)?.ts ?? "";
  if (!answer) return;
  if (inSight($(`[data-ts="${answer.ts}"]`)) && !$("dialog[open]")) return;
  toast(h("small", {}, "Only visible to you"), blocks(answer.blocks, { channel: answer.channel, ts: answer.ts }));
}

function inSight(article) {
  if (!article?.offsetHeight) return false;
  return article.getBoundingClientRect().top + 40 < article.closest(".scroll").getBoundingClientRect().bottom;
}

$("#close-thread").addEventListener("click", () => update({ thread: null }));
addEventListener("store", render);
connect();
