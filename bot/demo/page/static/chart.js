// The data_visualization block, as SVG. A screen reader gets every figure from the label.

import { h, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [360, 170, 32, 8, 22];
const LETTER = 5.5; // about the width of one, on the axis
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const tone = (index) => `tone-${index % 12}`;
const spoken = (points) => points.map(({ label, value }) => `${label} ${value}`).join(", ");

export function chart({ title, chart: { type, segments, series, axis_config: axes } }) {
  const names = segments?.map(({ label, value }) => `${label} (${value})`) ?? series.map(({ name }) => name);
  const figures = segments ? spoken(segments) : series.map(({ name, data }) => `${name}: ${spoken(data)}`).join(". ");
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title}, ${type} chart. ${figures}` };
  return h(
    "figure.chart",
    {},
    h("figcaption", {}, title),
    axes?.y_label && h("small", {}, axes.y_label),
    svg("svg", frame, segments ? pie(segments) : plot(type, series, axes.categories)),
    axes?.x_label && h("small.across", {}, axes.x_label),
    h(
      "ul",
      { "aria-label": "Legend" },
      names.map((name, index) => h("li", { class: tone(index) }, name)),
    ),
  );
}

/** Each slice is a dash in the thick outline of a circle. */
function pie(segments) {
  const total = segments.reduce((sum, { value }) => sum + value, 0);
  const circle = { cx: WIDTH / 2, cy: HEIGHT / 2, r: HEIGHT / 4, "stroke-width": HEIGHT / 2, pathLength: 100 };
  let start = 0;
  return segments.map((segment, index) => {
    const share = (100 * segment.value) / total;
    const dash = { class: tone(index), "stroke-dasharray": `0 ${start} ${share} 100` };
    start += share;
    return svg("circle.slice", { ...circle, ...dash }, svg("title", {}, spoken([segment])));
  });
}

function plot(type, series, categories) {
  const rows = series.map(({ data }) => categories.map((name) => data.find(({ label }) => label === name).value));
  const ticks = roundTicks(rows.flat());
  const band = (WIDTH - LEFT) / categories.length;
  const x = (position) => LEFT + band * position;
  const y = (value) => TOP + ((HEIGHT - TOP - BOTTOM) * (ticks.at(-1) - value)) / (ticks.at(-1) - ticks[0]);

  const bars = (values, index) =>
    values.map((value, at) => {
      const share = 0.8 / rows.length;
      const across = { x: x(at + 0.1 + share * index), width: band * share * 0.9 };
      const up = { y: y(Math.max(value, 0)), height: Math.abs(y(value) - y(0)) };
      return svg("rect", { ...across, ...up }, svg("title", {}, `${series[index].name}, ${categories[at]}: ${value}`));
    });
  const line = (values) => {
    const points = values.map((value, at) => [x(at + 0.5), y(value)]);
    const floor = [x(values.length - 0.5), y(0), x(0.5), y(0)];
    return [
      type === "area" && svg("polygon", { points: [points, floor].join() }),
      svg("polyline", { points: points.join() }),
      points.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5 })),
    ];
  };
  const every = Math.ceil((Math.max(...categories.map(({ length }) => length + 1)) * LETTER) / band);
  return [
    ticks.map((tick) => [
      svg("line", { x1: LEFT, x2: WIDTH, y1: y(tick), y2: y(tick) }),
      svg("text", { x: LEFT - 6, y: y(tick) + 3, "text-anchor": "end" }, compact(tick)),
    ]),
    categories.map(
      (name, at) => at % every === 0 && svg("text", { x: x(at + 0.5), y: HEIGHT - 6, "text-anchor": "middle" }, name),
    ),
    rows.map((values, index) => svg("g", { class: tone(index) }, (type === "bar" ? bars : line)(values, index))),
  ];
}

/** Round values that span zero and all of `values`. Counts get whole ones. */
function roundTicks(values) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const least = Math.max((high - low) / 4, values.every(Number.isInteger) ? 1 : 0);
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(2, Math.ceil(high / step) - first + 1) }, (_, index) => (first + index) * step);
}
