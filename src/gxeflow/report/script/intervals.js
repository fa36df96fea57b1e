// Estimates with their 95% intervals, one on each line: effects by stratum, a forest of cohorts, or shares of variance.

import { BLUES, INK, LEAD, dots, draw, plain, titled } from "./plot.js";

/** Each of the `lines` is [name, estimate, half its interval, the text of both]. The last one may be `pooled`. */
export function drawIntervals(view, { title, axis, lines, pooled }) {
  const trace = (places, marker) => dots(places.map((at) => lines[at][1]), places, marker, {
    error_x: { array: places.map((at) => lines[at][2]), color: marker.color, thickness: 1.5, width: 3 },
    text: places.map((at) => plain(`${lines[at][0]}: ${lines[at][3]}`)), hoverinfo: "text",
  });
  const places = [...lines.keys()], upright = (x, dash) => ({ type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line: { color: INK, width: 1, dash } });
  const traces = [trace(pooled ? places.slice(0, -1) : places, { size: 8, color: BLUES[0], symbol: pooled ? "square" : "circle" })];
  if (pooled) traces.push(trace(places.slice(-1), { size: 14, color: LEAD, symbol: "diamond" }));
  return draw(view, title, traces, {
    xaxis: { ...titled(axis), rangemode: "tozero", nticks: 5 },
    yaxis: { tickvals: places, ticktext: lines.map(([name]) => plain(name.length > 24 ? `${name.slice(0, 11)}…${name.slice(-12)}` : name)), range: [lines.length - 0.5, -0.5] },
    shapes: [upright(0, "solid"), ...(pooled ? [upright(lines.at(-1)[1], "dot")] : [])],
  });
}
