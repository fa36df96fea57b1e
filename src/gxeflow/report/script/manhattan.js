// A scan's Manhattan and quantile plots.

import { GENE_AXIS, geneTrack, genesWithin, nearestGene } from "./genes.js";
import { BLUES, INK, LEAD, LETTER, LINE, described, dots, draw, level, plain, raiseDiamonds, spelt, titled, zooming } from "./plot.js";

const WIDEST_GENE_TRACK = 5e6, MARGINS = 70;

/** The weaker tests come as runs of a grid's cells. One broken line for each colour is far quicker than their dots. */
function background(genome, plot) {
  const width = genome.edges.at(-1) / genome.columns, [columns, lows, highs] = plot.runs;
  const lines = BLUES.map((color) => ({ type: "scatter", mode: "lines", x: [], y: [], line: { color, width: 4, simplify: false }, hoverinfo: "skip" }));
  columns.forEach((column, at) => {
    const x = column * width, line = lines[Math.max(0, genome.edges.findLastIndex((edge) => edge < x)) % 2];
    line.x.push(x, x, null);
    line.y.push(lows[at] * plot.step, (highs[at] + 0.05) * plot.step, null);
  });
  return lines;
}

/** Keeps, in their order, the labels that overprint none before them. */
function spaced(labels, [low, high], pixels) {
  const kept = [], half = (label) => (label.text.length + 1) * LETTER * (high - low) / pixels / 2;
  for (const label of labels.filter(({ x }) => low <= x && x <= high)) {
    const centre = Math.min(Math.max(label.x, low + half(label)), high - half(label));
    if (kept.every((other) => Math.abs(other.centre - centre) > half(other) + half(label))) kept.push({ ...label, centre });
  }
  return kept;
}

/** Ticks that name the chromosomes, or give megabases once few are in view. */
function ticks(genome, inView, [low, high], pixels) {
  const { chromosomes, edges, origins } = genome;
  if (!genome.isPlaced || inView.length > 2 || (inView.length === 2 && chromosomes.length === 2 && low <= edges[0] && high >= edges[2])) {
    const names = inView.map((at) => ({ text: chromosomes[at], x: (Math.max(low, edges[at]) + Math.min(high, edges[at + 1])) / 2 }));
    return [chromosomes.some(Boolean) ? "Chromosome" : "Variants, in order", spaced(names, [low, high], pixels)];
  }
  const least = (high - low) * 80 / pixels, power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least), marks = [];
  for (const at of inView) {
    const end = Math.min(high, edges[at + 1]) - origins[at];
    for (let count = Math.max(0, Math.ceil((Math.max(low, edges[at]) - origins[at]) / step)); count * step <= end; count++) {
      marks.push({ x: origins[at] + count * step, text: `${inView[1] === undefined ? "" : `${chromosomes[at]}:`}${Number((count * step / 1e6).toFixed(6))}` });
    }
  }
  return [`Chromosome ${inView.map((at) => chromosomes[at]).join(" and ")}, Mb`, spaced(marks, [low, high], pixels)];
}

export async function drawManhattan(view, { genome, plot, leads, title, axis, threshold }) {
  const { named } = plot, { chromosomes, edges, origins } = genome;
  const hovers = named.id.map((name, at) => {
    const own = named.chromosome[at];
    return described(name, chromosomes[own], genome.isPlaced && named.x[at] - origins[own], spelt(named.height[at]));
  });
  const traces = [
    ...background(genome, plot),
    dots(named.x, named.height, { size: 5, color: named.chromosome.map((own) => BLUES[own % 2]) }, { text: hovers, hoverinfo: "text" }),
    dots(leads.map((lead) => lead.x), leads.map((lead) => lead.height), { size: 9, symbol: "diamond", color: LEAD }, {
      name: "lead", hoverinfo: "text",
      text: leads.map((lead) => described(lead.id, lead.chromosome, lead.position, spelt(lead.height), lead.gene, "Click to open it")),
    }),
  ];
  await zooming(view, async (range = [0, edges.at(-1)], heights) => {
    const pixels = view.clientWidth - MARGINS, inView = [...chromosomes.keys()].filter((at) => edges[at] < range[1] && edges[at + 1] > range[0]);
    const peaks = leads.map((lead) => ({ x: lead.x, y: lead.height, text: (lead.gene ?? lead.id).slice(0, 20) })), [own] = inView;
    const [first, last] = range.map((x) => x - origins[own]), isClose = heights && genome.isPlaced && inView.length === 1;
    const genes = isClose ? await genesWithin(chromosomes[own], first, last) : [];
    const track = geneTrack(last - first <= WIDEST_GENE_TRACK ? genes : [], first, last, pixels, (position) => position + origins[own]);
    if (genes.length && !track.traces.length) {
      const highest = [...named.x.keys()].filter((at) => range[0] <= named.x[at] && named.x[at] <= range[1]).slice(0, 20);
      peaks.push(...highest.map((at) => ({ x: named.x[at], y: named.height[at], text: nearestGene(genes, named.x[at] - origins[own]) })));
    }
    const [across, marks] = ticks(genome, inView, range, pixels), hasGenes = track.traces.length > 0;
    await draw(view, title, [...traces, ...track.traces], {
      xaxis: {
        ...titled(across + track.remark), range, tickangle: 0, tickfont: { size: 10 }, anchor: hasGenes ? "y2" : "y",
        tickvals: marks.map(({ x }) => x), ticktext: marks.map(({ text }) => plain(text)),
      },
      yaxis: { ...titled(axis), range: heights ?? [0, 1.15 * Math.max(threshold ?? 1, ...named.height)], domain: [hasGenes ? 0.32 : 0, 1] },
      yaxis2: { ...GENE_AXIS }, shapes: threshold ? [level(threshold, LINE)] : [],
      annotations: spaced(peaks, range, pixels).map(({ centre, y, text }) => ({ x: centre, y, text: plain(text), showarrow: false, yshift: 12, font: { size: 11 } })),
    });
  });
  const diamondAt = raiseDiamonds(view);
  view.on("plotly_click", ({ event }) => {
    const lead = leads[diamondAt(event)];
    if (lead) location.hash = lead.link;
  });
}

export function drawQuantiles(view, { title, series }) {
  const most = Math.max(1, ...series[0].points[0]), colours = [BLUES[0], "#009E73", "#999999"];
  const traces = series.map(({ name, points }, at) => dots(...points, { size: 4, color: colours[at % 3] }, { name: plain(name), hoverinfo: "x+y" }));
  return draw(view, title, traces, {
    xaxis: { ...titled("Expected −log10 p"), rangemode: "tozero" }, yaxis: { ...titled("Observed"), rangemode: "tozero" },
    shapes: [{ type: "line", x0: 0, y0: 0, x1: most, y1: most, line: { color: INK, width: 1 } }],
    showlegend: true, legend: { x: 0.02, y: 1, bgcolor: "rgba(255,255,255,0.7)", bordercolor: "#dde2e8", borderwidth: 1, font: { size: 11 } },
  });
}
