// Points on -5..5, and a fitted curve with its 90% band.

import { element } from "./dom.js";

const [WIDTH, HEIGHT, REACH_X, REACH_Y] = [440, 300, 5.5, 6];
const across = (x) => (WIDTH / 2) * (1 + x / REACH_X);
const down = (y) => (HEIGHT / 2) * (1 - y / REACH_Y);

export const GRID = Array.from({ length: 101 }, (_, n) => (n - 50) / 10);

export function plot(points, { fit, onpoint } = {}) {
  const parts = [-4, -2, 0, 2, 4].flatMap((n) => [
    element("line", { x1: across(n), x2: across(n), y1: 0, y2: HEIGHT }),
    element("line", { x1: 0, x2: WIDTH, y1: down(n), y2: down(n) }),
    element("text", { x: across(n) + 3, y: HEIGHT - 4 }, n),
    element("text", { x: 3, y: down(n) - 3 }, n),
  ]);
  if (fit) {
    const edge = (z) => fit.map(({ value, stddev }, n) => [across(GRID[n]), down(value + z * stddev)]);
    parts.push(element("polygon", { class: "band", points: [...edge(1.645), ...edge(-1.645).reverse()] }));
    parts.push(element("polyline", { class: "fit", points: edge(0) }));
  }
  parts.push(...points.map(([x, y]) => element("circle", { cx: across(x), cy: down(y), r: 4 })));
  const attributes = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `A plot of ${points.length} points` };
  if (onpoint) {
    attributes.class = "editable";
    attributes.onclick = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      const x = REACH_X * ((2 * (event.clientX - box.left)) / box.width - 1);
      const y = REACH_Y * (1 - (2 * (event.clientY - box.top)) / box.height);
      onpoint([x, y].map((n) => Number(n.toFixed(2))));
    };
  }
  return element("svg", attributes, ...parts);
}
