// What surrounds the messages: the switch between people, the model's label, conversations and levers.

import { $, h, reconcile, setText } from "./dom.js";
import { openHome } from "./home.js";
import { avatar } from "./message.js";
import { toast } from "./overlays.js";
import { act, messagesIn, myChannels, name, store, title, update } from "./store.js";

const HOME = { id: "home" };
const lastRead = new Map(); // by person and channel

export function renderFrame() {
  const { scene } = store;
  reconcile($("#people"), scene.people, ({ id }) => id, person);
  renderModel(scene);
  reconcile($("#levers"), scene.levers, String, lever);
  setText($("#notice"), scene.notice);
  const trouble = scene.connected ? "" : "Foureyes is not connected to the workspace.";
  setText($("#offline"), store.online ? trouble : "The demo has stopped. Start it again and open its new link.");

  if (!store.atHome) lastRead.set(`${store.user}/${store.channel}`, messagesIn(store.channel).at(-1)?.ts);
  const entries = myChannels().map((channel) => ({ ...channel, unread: unread(channel.id) }));
  const rows = [
    HOME,
    "Channels",
    ...entries.filter(({ kind }) => kind !== "im"),
    "Direct messages",
    ...entries.filter(({ kind }) => kind === "im"),
  ];
  const key = (row) => (row.id ? `${row.id}/${row.unread}` : row);
  const draw = (row) => (row === HOME ? homeTab() : row.id ? conversation(row) : h("h2", {}, row));
  reconcile($("#channels"), rows, key, draw);
  for (const button of $("#channels").querySelectorAll("button")) {
    button.setAttribute("aria-current", button.value === (store.atHome ? HOME.id : store.channel));
  }
}

function renderModel({ scripted, model }) {
  const heading = scripted ? "Scripted model" : "Live model";
  const parts = [heading, ...(model && model.toLowerCase() !== heading.toLowerCase() ? [model] : [])];
  $("#model").classList.toggle("scripted", scripted);
  reconcile($("#model"), parts, String, (part) => h(part === heading ? "b" : "span", {}, part));
}

function lever(label) {
  const onclick = async () => {
    const answer = await act("pull", { lever: label });
    if (answer) toast(answer.said);
  };
  return h("button", { onclick }, label);
}

function person({ id, role }) {
  const onchange = () => {
    become(id);
    if (store.atHome) openHome();
  };
  const radio = h("input", { type: "radio", name: "person", checked: id === store.user, onchange });
  return h("label", {}, radio, avatar(id), h("span.who", {}, h("b", {}, name(id)), " ", h("small", {}, role)));
}

/** The channel and the thread stay open, unless the new person cannot see them. */
function become(user) {
  $(".toast")?.remove(); // it was meant for the last person
  const { channels, home } = store.scene;
  const here = channels.find(({ id }) => id === store.channel);
  if (here.members.includes(user)) return update({ user });
  const theirs = channels.filter(({ members }) => members.includes(user));
  const dm = theirs.find(({ kind }) => kind === "im");
  const channel = (here.kind !== "im" && theirs.find(({ id }) => id === home)) || dm;
  update({ user, channel: channel.id, thread: null });
}

function unread(channel) {
  const since = lastRead.get(`${store.user}/${channel}`) ?? "";
  return messagesIn(channel).filter(({ ts, user }) => ts > since && user !== store.user).length;
}

function homeTab() {
  const icon = h("span.hash", { "aria-hidden": "true" }, "⌂");
  return h("button", { value: HOME.id, onclick: openHome }, icon, h("span.name", {}, "Home"));
}

function conversation(channel) {
  const label = title(channel) + (channel.unread ? `, ${channel.unread} unread` : "");
  const onclick = () => update({ channel: channel.id, thread: null, atHome: false });
  const direct = channel.kind === "im";
  return h(
    "button",
    { value: channel.id, "aria-label": label, class: channel.unread > 0 && "unread", onclick },
    direct ? avatar(store.scene.bot) : h("span.hash", {}, "#"),
    h("span.name", {}, name(direct ? store.scene.bot : channel.id)),
    channel.unread > 0 && h("span.count", {}, channel.unread),
  );
}
