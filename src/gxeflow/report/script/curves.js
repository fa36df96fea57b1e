// Survival curves in one stratum of the exposure.

import { BLUES, LINE, draw, plain, titled } from "./plot.js";

/** Each of the `steps` is [name, times, shares without the event]. */
export function drawCurves(view, { title, axis, steps }) {
  const traces = steps.map(([name, x, y], at) => (
    { type: "scatter", mode: "lines", name: plain(name), x, y, line: { shape: "hv", width: 1.5, color: [BLUES[1], BLUES[0], LINE][at] } }
  ));
  return draw(view, title, traces, { xaxis: titled("Time"), yaxis: titled(axis), showlegend: true, legend: { x: 0.02, y: 0.02 } });
}
