// A bar for each refresh, oldest first, as tall as it took.

import { h, svg } from "./dom.js";
import * as format from "./format.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM, LEAST_BARS] = [640, 190, 64, 10, 24, 16];
const KINDS = { INCREMENTAL: "Incremental", FULL: "Full", NO_OP: "No change", Failed: "Failed" };

/** The least of 1, 2 and 5 times a power of ten that is at least `value`. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((step) => step * power).find((round) => round >= value);
}

export function refreshChart(refreshes) {
  const most = roundUp(Math.max(0.01, ...refreshes.map((refresh) => Number(refresh.seconds))));
  const [floor, step] = [HEIGHT - BOTTOM, (WIDTH - LEFT) / Math.max(LEAST_BARS, refreshes.length)];
  const tall = (seconds) => (seconds / most) * (floor - TOP);
  const rules = [0, most / 2, most].map((seconds) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: floor - tall(seconds), y2: floor - tall(seconds) }),
    svg("text", { x: LEFT - 8, y: floor - tall(seconds) + 4, "text-anchor": "end" }, format.duration(seconds)),
  ]);
  const bars = refreshes.map((refresh, index) => {
    const [kind, height] = [refresh.status === "Failed" ? "Failed" : refresh.technique, Math.max(3, tall(refresh.seconds))];
    const told = [format.time(refresh.started_at), KINDS[kind], format.duration(refresh.seconds), refresh.rows_written && format.plural(refresh.rows_written, "row")];
    const place = { x: LEFT + (index + 0.15) * step, y: floor - height, width: step * 0.7, height, rx: 2 };
    return svg("rect", { ...place, "data-kind": kind }, svg("title", told.filter(Boolean).join(" · ")));
  });
  const span = [...new Set([refreshes[0], refreshes.at(-1)].map((refresh) => format.time(refresh.started_at)))].join(" to ");
  return [
    svg("svg.chart", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "How long each refresh took" }, rules, bars, svg("text", { x: LEFT, y: HEIGHT - 5 }, span)),
    h(".legend", Object.entries(KINDS).map(([kind, label]) => h("span", h("i", { "data-kind": kind }), label))),
  ];
}
