// A list of messages above a composer: the channel and the thread are one each.

import { $, reconcile } from "./dom.js";
import { message } from "./message.js";
import { act, store, update } from "./store.js";

const keyOf = ({ channel, thread }) => `${channel}/${thread}`;

export class Pane {
  #drafts = new Map();
  #place = {};

  constructor(root) {
    this.scroller = $(".scroll", root);
    this.log = $("[role=log]", root);
    this.input = $("textarea", root);
    const form = $("form", root);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#sendDraft();
    });
    this.input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    });
  }

  /** `place` is `{channel, thread}`. `repliesTo` gives the replies to show a count of. */
  show(place, messages, repliesTo) {
    const { scroller } = this;
    const top = scroller.scrollTop;
    const atEnd = scroller.scrollHeight - scroller.clientHeight - top < 40;
    const moved = keyOf(place) !== keyOf(this.#place);
    if (moved) this.#moveTo(place);
    const key = (item) => [item.ts, item.version, store.user, repliesTo?.(item).length].join();
    reconcile(this.log, messages, key, (item) => message(item, repliesTo?.(item)));
    scroller.scrollTop = (atEnd || moved) && messages.length ? scroller.scrollHeight : top;
  }

  async send(text) {
    const place = this.#place;
    this.scroller.scrollTop = this.scroller.scrollHeight;
    const answer = await act("say", { ...place, text });
    if (answer?.ts && !place.thread && place.channel === store.channel) {
      const inDm = store.scene.channels.some(({ id, kind }) => id === place.channel && kind === "im");
      update(answer.mentioned && !inDm ? { thread: answer.ts, started: null } : { started: answer.ts });
    }
    return answer;
  }

  #moveTo(place) {
    this.#drafts.set(keyOf(this.#place), this.input.value);
    this.input.value = this.#drafts.get(keyOf(place)) ?? "";
    this.#place = place;
  }

  async #sendDraft() {
    const text = this.input.value.trim();
    if (!text) return;
    this.input.value = "";
    if (!(await this.send(text))) this.input.value ||= text;
  }
}
