// What the plots share.

import { byId, element, fileName, grouped } from "./dom.js";

export const BLUES = ["#0072B2", "#56B4E9"], LEAD = "#7B2D8E", LINE = "#D55E00", GREY = "#999999", INK = "#566070";
export const LETTER = 6.5; // its width in pixels, in a label
const DIAMOND_REACH = 0.7; // from the centre to a corner, as a share of the size

export const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
export const titled = (text) => ({ title: { text: plain(text), standoff: 6 } });
export const dots = (x, y, marker, more) => ({ type: "scatter", mode: "markers", x, y, marker, hoverinfo: "skip", ...more });
export const level = (y, color) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color, width: 1, dash: "dash" } });

/** Spells a p-value as the tables do. Its height is that of the rounded value, so nothing is rounded twice. */
export function spelt(height) {
  const power = Math.ceil(height);
  return height <= 3 ? String(Number((10 ** -height).toPrecision(2))) : `${(10 ** (power - height)).toFixed(1)}e-${power}`;
}

export function described(id, chromosome, position, p, ...more) {
  const place = position ? `${chromosome}:${grouped(position)}` : "";
  return [id, place, `p = ${p}`, ...more].filter(Boolean).map(plain).join("<br>");
}

function wrapped(title, width) {
  const lines = [""];
  for (const word of title.split(" ")) {
    if (lines.at(-1) && (lines.at(-1).length + word.length) * LETTER > width - 20) lines.push("");
    lines[lines.length - 1] += `${word} `;
  }
  return lines.map(plain);
}

/** Draws a plot, or draws it again. Its title is in it, so that it is saved with it. */
export async function draw(view, title, traces, layout) {
  if (!window.Plotly) document.body.append(element("script", byId("plotly").textContent));
  const axis = { zeroline: false, showgrid: false, showline: true, linecolor: INK, ticks: "outside", automargin: true };
  const lines = wrapped(title, view.clientWidth), { clientWidth: width, clientHeight: height } = view;
  await Plotly.react(view, traces, {
    width, height, margin: { l: 50, r: 10, t: 32 + 16 * lines.length, b: 45 }, font: { family: "system-ui, sans-serif", size: 12 },
    title: { text: lines.join("<br>"), font: { size: 12 }, x: 0.01, y: 1 - 18 / height },
    showlegend: false, hovermode: "closest", hoverdistance: 3, hoverlabel: { align: "left" }, ...layout,
    xaxis: { ...axis, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis },
  }, {
    displaylogo: false, showTips: false, typesetMath: false, doubleClick: "autosize",
    modeBarButtons: [["zoom2d", "pan2d", "zoomOut2d", "autoScale2d", "toImage"]], toImageButtonOptions: { format: "svg", filename: fileName(title) },
  });
  // With these, paper shrinks a plot and does not cut it.
  for (const svg of view.querySelectorAll(".main-svg")) svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  view.style.setProperty("--shape", width / height);
  Object.assign(view, { role: "figure", ariaLabel: title });
}

/** Draws by `redraw(range of x, range of y)`, and again after each zoom. It is given no ranges for the whole. */
export async function zooming(view, redraw) {
  await redraw();
  view.on("plotly_relayout", (change) => {
    if (change["xaxis.autorange"]) return redraw();
    return Object.keys(change).some((key) => key.includes("range")) && redraw([...view.layout.xaxis.range], [...view.layout.yaxis.range]);
  });
}

/**
 * Makes the diamonds of the trace called `lead` hide what they cover, since Plotly names the smallest point under the
 * pointer. Gives a function from a mouse event to the number of the diamond under it, or −1.
 */
export function raiseDiamonds(view) {
  const curve = () => view.data.findIndex((trace) => trace.name === "lead");
  const diamondAt = ({ clientX, clientY }) => {
    const { left, top } = view.getBoundingClientRect(), { xaxis, yaxis } = view._fullLayout, { x, y, marker } = view.data[curve()];
    const distances = x.map((_, at) => (
      Math.abs(left + xaxis._offset + xaxis.d2p(x[at]) - clientX) + Math.abs(top + yaxis._offset + yaxis.d2p(y[at]) - clientY)
    ));
    const nearest = Math.min(...distances);
    return nearest <= DIAMOND_REACH * marker.size ? distances.indexOf(nearest) : -1;
  };
  const name = (event) => {
    const pointNumber = event.buttons ? -1 : diamondAt(event);
    if (pointNumber < 0) return;
    event.stopPropagation();
    Plotly.Fx.hover(view, [{ curveNumber: curve(), pointNumber }]);
  };
  for (const kind of ["mouseover", "mousemove"]) view.addEventListener(kind, name, { capture: true });
  return diamondAt;
}
