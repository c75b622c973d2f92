// The latest scene from the server, and where the visitor is in it.

import { toast } from "./overlays.js";

export const store = {
  scene: null,
  online: false,
  user: null,
  channel: null,
  thread: null,
  atHome: false, // the bot's Home tab is shown in place of the channel
  started: null, // a message of ours whose thread opens once it has a reply
};

export const name = (id) => store.scene.names[id] ?? id;
export const me = () => store.scene.people.find((person) => person.id === store.user);
export const myChannels = () => store.scene.channels.filter((channel) => channel.members.includes(store.user));
export const title = (channel) => (channel.kind === "im" ? name(store.scene.bot) : `#${name(channel.id)}`);

export const messagesIn = (channel) =>
  store.scene.messages.filter((message) => message.channel === channel && (message.only ?? store.user) === store.user);

export function update(changes) {
  Object.assign(store, changes);
  if (store.scene) dispatchEvent(new Event("store"));
}

export function connect() {
  const socket = new WebSocket(new URL("live", location.href.replace(/^http/, "ws")));
  socket.onmessage = ({ data }) => {
    const scene = JSON.parse(data);
    update({ scene, online: true, user: store.user ?? scene.people[0].id, channel: store.channel ?? scene.home });
  };
  socket.onclose = () => {
    update({ online: false });
    setTimeout(connect, 2000);
  };
}

/** Does something as the current person. Returns the server's answer, or null once it has said what went wrong. */
export async function act(kind, details) {
  const body = JSON.stringify({ act: kind, user: store.user, ...details });
  const answer = await fetch("act", { method: "POST", body })
    .then((response) => response.json())
    .catch(() => ({ problem: "The demo did not answer. Is it still running?" }));
  if (!answer.problem) return answer;
  toast(answer.problem);
  return null;
}

/** Follows a link to one of the workspace's own messages. */
export function follow(url) {
  const [, channel, seconds, micros] = url.match(/archives\/(\w+)(?:\/p(\d+)(\d{6}))?/) ?? [];
  if (!myChannels().some(({ id }) => id === channel)) return toast(`${name(store.user)} cannot see that conversation.`);
  const linked = messagesIn(channel).find(({ ts }) => ts === `${seconds}.${micros}`);
  if (seconds && !linked) return toast("That message is not here. The sample weeks are only on the record.");
  update({ channel, atHome: false, thread: linked ? (linked.thread ?? linked.ts) : null });
  if (linked) document.querySelector(`#thread [data-ts="${linked.ts}"]`)?.scrollIntoView({ block: "nearest" });
}
