// Slack's date tokens, in the current person's time zone.

import { me } from "./store.js";

const DAY = 86_400_000;
const NEAR = { "-1": "yesterday", 0: "today", 1: "tomorrow" };
const UNITS = { day: 86_400, hour: 3600, minute: 60, second: 1 };

export function formatDate(seconds, format) {
  const show = (options, locale = "en-US", when = seconds * 1000) =>
    new Date(when).toLocaleString(locale, { timeZone: me().zone, ...options });
  const isoDay = (when) => show({ dateStyle: "short" }, "sv", when);
  const tokens = {
    date_num: () => isoDay(),
    date: () => show({ dateStyle: "long" }),
    date_short: () => show({ dateStyle: "medium" }),
    date_long: () => show({ dateStyle: "full" }),
    time: () => show({ timeStyle: "short" }, "en-GB"),
    time_secs: () => show({ timeStyle: "medium" }, "en-GB"),
    ago: () => ago(seconds - Date.now() / 1000),
  };
  const near = () => NEAR[(Date.parse(isoDay()) - Date.parse(isoDay(Date.now()))) / DAY];
  return format.replace(
    /\{(date(?:_num|_short|_long)?|time(?:_secs)?|ago)(_pretty)?\}/g,
    (_, token, pretty) => (pretty && near()) || tokens[token](),
  );
}

function ago(seconds) {
  const [unit, size] = Object.entries(UNITS).find(([, size]) => Math.abs(seconds) >= size) ?? ["second", 1];
  return new Intl.RelativeTimeFormat("en", { numeric: "auto" }).format(Math.round(seconds / size), unit);
}
