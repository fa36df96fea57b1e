"use strict";
// Users' names reach the page only as text: through textContent, or escaped for Plotly, which reads some tags.

const BLUES = ["#0072B2", "#56B4E9"], LEAD = "#7B2D8E", LINE = "#D55E00", GREY = "#999999", GREEN = "#009E73";
const LD_BANDS = [
  [0, "under 0.2", "#313695"], [0.2, "0.2 to 0.4", "#74ADD1"], [0.4, "0.4 to 0.6", "#66BD63"],
  [0.6, "0.6 to 0.8", "#FDAE61"], [0.8, "0.8 to 1", "#D73027"],
];
const MOST_LABELS = 12, GENE_LANES = 5, DIAMOND = 9, Z_95 = 1.96;
const DIAMOND_REACH = 0.8; // from the centre to just beyond a corner, as a share of the size
const SETTINGS = {
  responsive: true, displaylogo: false, showTips: false, typesetMath: false,
  modeBarButtons: [["zoom2d", "pan2d", "zoomOut2d", "resetScale2d", "toImage"]], toImageButtonOptions: { format: "svg" },
};
const byId = (id) => document.getElementById(id);
const study = JSON.parse(byId("study").textContent);
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const heightOf = (test) => `${test === "interaction" ? "Interaction" : `${test[0].toUpperCase()}${test.slice(1)} test`}, −log10 p`;
const grouped = (number) => number.toLocaleString("en");

function element(tag, content, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(content ?? "");
  return made;
}

function fillTable(id, rows) {
  const holder = byId(id);
  holder.hidden = !rows.length;
  const kinds = [...holder.querySelectorAll("th")].map((header) => ({ className: header.className }));
  holder.querySelector("tbody").replaceChildren(...rows.map((cells) => {
    const row = element("tr");
    row.append(...cells.map((cell, column) => element("td", cell, kinds[column])));
    return row;
  }));
  holder.querySelectorAll("th").forEach((header) => header.removeAttribute("aria-sort"));
  holder.querySelector("input")?.dispatchEvent(new Event("input"));
}

// Tables

const UNITS = { s: 1, min: 60, h: 3600 };

/** Rises with the number that a cell begins with. It is a logarithm, since the smallest p-values fit no float. */
function sortKey(text) {
  const parts = /^(-?)([\d.]+)(?:e([-+]?\d+))?(?: (s|min|h)$)?/.exec(text.trim().replace("−", "-").replaceAll(",", ""));
  if (!parts) return NaN;
  const size = Math.log10(parts[2] * (UNITS[parts[4]] ?? 1)) + Number(parts[3] ?? 0);
  return size === -Infinity ? 0 : (parts[1] ? -1 : 1) * (size + 1e10);
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0], sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const isNumber = header.classList.contains("n"), order = new Intl.Collator("en", { numeric: true });
  const rows = [...body.rows].map((row) => {
    const text = row.cells[header.cellIndex].textContent;
    return { row, key: isNumber ? sortKey(text) : text };
  });
  const unknownLast = (one, other) => Number.isNaN(one.key) - Number.isNaN(other.key);
  rows.sort((one, other) => isNumber
    ? unknownLast(one, other) || sign * (one.key - other.key) || 0
    : sign * order.compare(one.key, other.key));
  body.append(...rows.map(({ row }) => row));
  for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

for (const header of document.querySelectorAll("thead th")) {
  header.replaceChildren(element("button", header.textContent, { onclick: () => sortBy(header) }));
}
for (const box of document.querySelectorAll("input[type=search]")) {
  box.hidden = false;
  box.oninput = () => {
    const words = box.value.toLowerCase().split(/\s+/);
    for (const row of box.parentNode.querySelector("tbody").rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
  };
}

// Plots

function draw(id, traces, layout) {
  if (!window.Plotly) document.body.append(element("script", byId("plotly").textContent));
  const axis = { zeroline: false, showgrid: false, showline: true, linecolor: "#566070", ticks: "outside", automargin: true };
  return Plotly.newPlot(id, traces, {
    margin: { l: 50, r: 10, t: 30, b: 45 }, font: { family: "system-ui, sans-serif", size: 12 },
    showlegend: false, hovermode: "closest", hoverlabel: { align: "left" }, ...layout,
    xaxis: { ...axis, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis },
  }, SETTINGS);
}

/**
 * Makes the diamonds of one trace hide what they cover, since Plotly names the smallest point under the pointer.
 * Gives a function from a mouse event to the number of the diamond under it, or −1.
 */
function raiseDiamonds(view, curveNumber) {
  const { x, y, marker } = view.data[curveNumber], area = view.querySelector(".nsewdrag");
  const diamondAt = ({ clientX, clientY }) => {
    const { left, top } = area.getBoundingClientRect(), { xaxis, yaxis } = view._fullLayout;
    const distances = x.map((_, at) => Math.abs(left + xaxis.d2p(x[at]) - clientX) + Math.abs(top + yaxis.d2p(y[at]) - clientY));
    const nearest = Math.min(...distances);
    return nearest <= DIAMOND_REACH * marker.size ? distances.indexOf(nearest) : -1;
  };
  const name = (event) => {
    const pointNumber = diamondAt(event);
    if (pointNumber < 0) return;
    event.stopPropagation();
    Plotly.Fx.hover(view, [{ curveNumber, pointNumber }]);
  };
  for (const kind of ["mouseover", "mousemove"]) area.parentNode.addEventListener(kind, name, { capture: true });
  return diamondAt;
}

const titled = (text) => ({ title: { text, standoff: 6 } });
const dots = (x, y, marker, more) => ({ type: "scatter", mode: "markers", x, y, marker, hoverinfo: "skip", ...more });
const level = (y, color) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color, width: 1, dash: "dash" } });

function spelt(height) {
  const power = Math.ceil(height);
  return height < 3 ? (10 ** -height).toPrecision(2) : `${(10 ** (power - height)).toFixed(1)}e-${power}`;
}

function described(id, chromosome, position, p, ...more) {
  const place = position ? `${chromosome}:${grouped(position)}` : "";
  return [id, place, `p = ${p}`, ...more].filter(Boolean).map(plain).join("<br>");
}

/** The weaker tests come as runs of a grid's cells. One broken line for each colour is far quicker than their dots. */
function background(scan, plot) {
  const width = scan.edges.at(-1) / scan.columns, [columns, lows, highs] = plot.runs;
  const lines = BLUES.map((color) => ({ type: "scatter", mode: "lines", x: [], y: [], line: { color, width: 4, simplify: false }, hoverinfo: "skip" }));
  columns.forEach((column, at) => {
    const x = column * width, line = lines[Math.max(0, scan.edges.findLastIndex((edge) => edge < x)) % 2];
    line.x.push(x, x, null);
    line.y.push(lows[at] * plot.step, (highs[at] + 0.05) * plot.step, null);
  });
  return lines;
}

async function drawManhattan(pair, number, test) {
  const { scan } = pair, plot = scan.plots[test], { named } = plot, length = scan.edges.at(-1);
  const leads = pair.leads.filter((lead) => lead.test === test && [null, "all"].includes(lead.contrast));
  const labelled = [];
  for (const lead of leads) {
    if (labelled.length < MOST_LABELS && labelled.every((other) => Math.abs(other.x - lead.x) > length / 16)) labelled.push(lead);
  }
  const top = 1.15 * Math.max(study.threshold, ...named.height), id = `manhattan-${test}`;
  const hovers = named.id.map((name, at) => {
    const own = named.chromosome[at];
    return described(name, scan.chromosomes[own], scan.isPlaced && named.x[at] - scan.origins[own], spelt(named.height[at]));
  });
  const shown = scan.chromosomes.map((name, at) => ({ name, x: (scan.edges[at] + scan.edges[at + 1]) / 2 }))
    .filter((_, at) => scan.edges[at + 1] - scan.edges[at] > length / 200);
  const view = await draw(id, [
    ...background(scan, plot),
    dots(named.x, named.height, { size: 5, color: named.chromosome.map((own) => BLUES[own % 2]) }, { text: hovers, hoverinfo: "text" }),
    dots(leads.map((lead) => lead.x), leads.map((lead) => lead.height), { size: DIAMOND, symbol: "diamond", color: LEAD }, {
      text: leads.map((lead) => described(lead.id, lead.chromosome, lead.position, lead.p, lead.gene, "Click for its region")),
      hoverinfo: "text",
    }),
  ], {
    xaxis: {
      ...titled(scan.chromosomes.some(Boolean) ? "Chromosome" : "Variants, in order"), range: [0, length], tickangle: 0,
      tickvals: shown.map((one) => one.x), ticktext: shown.map((one) => plain(one.name)), tickfont: { size: 9 },
    },
    yaxis: { ...titled(heightOf(test)), range: [0, top] },
    shapes: [level(study.threshold, LINE)],
    annotations: labelled.map((lead) => ({
      x: lead.x, y: lead.height, text: plain((lead.gene ?? lead.id).slice(0, 20)), showarrow: false, yshift: 12, font: { size: 11 },
      xanchor: lead.x < length / 25 ? "left" : lead.x > 24 * length / 25 ? "right" : "center",
    })),
  });
  const diamondAt = raiseDiamonds(view, view.data.length - 1);
  view.on("plotly_click", ({ event, points: [point] }) => {
    const lead = leads[diamondAt(event)] ?? leads.find((one) => one.x === point.x);
    if (lead) location.hash = `pair-${number}-lead-${pair.leads.indexOf(lead)}`;
  });
}

function drawQuantiles(scan, id, colours) {
  const tests = Object.keys(colours), most = Math.max(1, ...scan.quantiles[tests[0]][0]);
  const traces = tests.map((test) => dots(...scan.quantiles[test], { size: 4, color: colours[test] }, { name: test, hoverinfo: "x+y" }));
  return draw(id, traces, {
    xaxis: { ...titled("Expected −log10 p"), rangemode: "tozero" }, yaxis: { ...titled("Observed"), rangemode: "tozero" },
    shapes: [{ type: "line", x0: 0, y0: 0, x1: most, y1: most, line: { color: "#566070", width: 1 } }],
    showlegend: true, legend: { x: 0.02, y: 1, bgcolor: "rgba(0,0,0,0)" },
  });
}

/** Each gene in the first lane where neither its line nor its name meets another. The first come first. */
function geneTrack(genes, first, last) {
  const lanes = Array.from({ length: GENE_LANES }, () => []), traces = [];
  for (const [name, start, end, strand] of genes) {
    const from = Math.max(start, first), to = Math.min(end, last), middle = (from + to) / 2;
    const half = Math.max((to - from) / 2, (name.length + 3) * (last - first) / 150);
    const lane = lanes.findIndex((taken) => taken.every(([centre, reach]) => Math.abs(centre - middle) > reach + half));
    if (lane < 0) continue;
    lanes[lane].push([middle, half]);
    traces.push({
      type: "scatter", mode: "lines+text", x: [from, middle, to].map((position) => position / 1e6), y: [-lane, -lane, -lane], yaxis: "y2",
      text: ["", `<i>${plain(name)}</i>${{ "+": " →", "-": " ←" }[strand] ?? ""}`, ""], textposition: "top center", textfont: { size: 10 },
      line: { color: "#1c2430", width: 3 }, hoverinfo: "skip", showlegend: false, cliponaxis: false,
    });
  }
  return traces;
}

async function drawRegion(lead, region, plots) {
  const points = region.id.map((id, at) => ({ id, position: region.position[at], height: region.height[at], r2: region.r2?.[at] }));
  const trace = (own, marker, name) => dots(own.map((one) => one.position / 1e6), own.map((one) => one.height), marker, {
    name, hoverinfo: "text", showlegend: Boolean(region.r2),
    text: own.map((one) => described(one.id, lead.chromosome, one.position, spelt(one.height), region.r2 && `r² = ${one.r2}`)),
  });
  const [itself, ...others] = points, edge = { width: 0.5, color: "#333333" };
  const bands = region.r2
    ? LD_BANDS.map(([low, name, color], band) => {
      const own = others.filter((one) => one.r2 >= low && one.r2 < (LD_BANDS[band + 1]?.[0] ?? 2));
      return trace(own, { size: 7, color, line: edge }, `r² ${name}`);
    })
    : [trace(others, { size: 7, color: GREY, line: edge })];
  const first = Math.min(...region.position), last = Math.max(...region.position), margin = (last - first) / 30 || 1000;
  const genes = geneTrack(region.genes, first, last);
  const view = await draw("region", [...bands, trace([itself], { size: 13, symbol: "diamond", color: LEAD, line: edge }, "lead"), ...genes], {
    xaxis: { ...titled(`Chromosome ${plain(lead.chromosome)}, Mb`), range: [(first - margin) / 1e6, (last + margin) / 1e6], anchor: genes.length ? "y2" : "y" },
    yaxis: { ...titled(heightOf(lead.test in plots ? lead.test : "interaction")), rangemode: "tozero", domain: [genes.length ? 0.32 : 0, 1] },
    yaxis2: { domain: [0, 0.3], range: [0.6 - GENE_LANES, 0.9], visible: false, fixedrange: true },
    shapes: [level(study.threshold, LINE)], showlegend: Boolean(region.r2), legend: { orientation: "h", y: 1, yanchor: "bottom", font: { size: 10 } },
  });
  raiseDiamonds(view, bands.length);
}

function drawEffects(pair, lead) {
  const places = lead.effects.map((_, at) => at), [names, , , effects, errors] = [0, 1, 2, 3, 4].map((at) => lead.effects.map((row) => row[at]));
  const lines = names.map((name) => name.slice(0, 24).split(/ (?=to )/));
  const labels = lines.map((own) => own.map(plain).join("<br>"));
  const isCrowded = names.length * Math.max(...lines.flat().map((line) => line.length)) > 42;
  const interval = { array: errors.map((error) => Z_95 * error), color: BLUES[0], thickness: 1.5, width: 3 };
  return draw("effects", [dots(places, effects, { size: 8, color: BLUES[0] }, { error_y: interval, hoverinfo: "y" })], {
    title: { text: lead.title.map(plain).join("<br>"), font: { size: 12 }, y: 0.95 }, margin: { l: 50, r: 10, t: 55, b: 45 },
    xaxis: { ...titled(study.isPooled ? "Cohort" : plain(pair.exposure)), tickvals: places, ticktext: labels, tickangle: isCrowded ? -90 : 0, range: [-0.5, places.length - 0.5] },
    yaxis: { ...titled(study.isPooled ? "Interaction" : `Effect of each ${plain((lead.allele ?? "allele").slice(0, 12))}`), rangemode: "tozero" },
    shapes: [level(0, "#566070")],
  });
}

// The pair and the lead that the address names

let openPair;

async function showPair(pair, number) {
  byId("pair-title").textContent = `${pair.trait} × ${pair.exposure}`;
  byId("pair-samples").textContent = pair.samples + (pair.figure ? `. For papers: ${pair.figure}` : "");
  fillTable("pair-estimates", pair.estimates.map((row) => [row.name, row.G, row.GxE, row.p]));
  for (const link of document.querySelectorAll("#overview a")) link.ariaCurrent = link.hash === `#pair-${number}`;
  byId("pair-left-out").hidden = Boolean(pair.scan) || !pair.figure;
  byId("pair-scan").hidden = !pair.scan;
  if (!pair.scan) return;
  fillTable("pair-leads", pair.leads.map((lead, at) => [
    element("a", lead.id, { href: `#pair-${number}-lead-${at}` }), [lead.test, lead.contrast].filter(Boolean).join(", "),
    lead.position ? `${lead.chromosome}:${lead.position}` : "", lead.gene, lead.allele, lead.frequency, lead.p, grouped(lead.clumped),
  ]));
  byId("more-leads").hidden = pair.leads.length === pair.allLeads;
  const colours = [BLUES[0], GREEN, GREY, LINE], { panels } = pair.scan;
  let used = 0;
  for (const row of byId("pair-plots").children) row.hidden = true;
  await Promise.all(panels.flatMap(([test, beside]) => {
    if (!byId(`plots-${test}`)) {
      const row = byId("pair-plots").appendChild(element("div", "", { id: `plots-${test}`, className: "plots" }));
      row.append(...["manhattan", "quantiles"].map((kind) => element("div", "", { id: `${kind}-${test}` })));
    }
    byId(`plots-${test}`).hidden = false;
    const coloured = Object.fromEntries(beside.map((name) => [name, colours[used++ % colours.length]]));
    return [drawManhattan(pair, number, test), drawQuantiles(pair.scan, `quantiles-${test}`, coloured)];
  }));
}

async function showLead(pair, lead) {
  byId("lead").hidden = !lead;
  if (!lead) return;
  const region = pair.regions[lead.region], number = (value) => value === null ? "–" : value.toPrecision(3).replace("-", "−");
  byId("lead-title").textContent = lead.id + (lead.gene ? `, near ${lead.gene}` : "");
  byId("region").hidden = !region;
  byId("no-region").hidden = Boolean(region);
  fillTable("lead-effects", lead.effects.map(([name, n, cases, effect, error, frequency]) => [
    name, grouped(n), cases === null ? "–" : grouped(cases), cases === null ? "–" : grouped(n - cases), number(frequency), number(effect),
    error === null ? "–" : `${number(effect - Z_95 * error)} to ${number(effect + Z_95 * error)}`,
  ]));
  await Promise.all([region && drawRegion(lead, region, pair.scan.plots), drawEffects(pair, lead)]);
}

async function follow() {
  const [named, number, lead] = /^#pair-(\d+)(?:-lead-(\d+))?$/.exec(location.hash) ?? [null, openPair ?? study.first];
  if (!byId(`data-${number}`) || (!named && openPair !== undefined)) return;
  const pair = JSON.parse(byId(`data-${number}`).textContent), isNew = openPair !== String(number);
  document.body.ariaBusy = true;
  openPair = String(number);
  byId("pair").hidden = false;
  if (isNew) await showPair(pair, number);
  await showLead(pair, pair.leads?.[lead ?? 0]);
  if (named) byId(lead === undefined ? "pair" : "lead").scrollIntoView();
  document.body.ariaBusy = false;
}

addEventListener("hashchange", follow);
// The address does not change when the open link is followed again.
addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && follow());
// Plotly takes a second to start, which the rest of the page need not wait for.
addEventListener("load", () => requestAnimationFrame(() => setTimeout(follow)));
