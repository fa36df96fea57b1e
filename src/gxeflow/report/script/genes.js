// The study's genes, by chromosome, each as [name, first, last, strand], with those that code first.

import { grouped, unpacked } from "./dom.js";
import { LETTER, plain } from "./plot.js";

const LANES = 6;
export const GENE_AXIS = { domain: [0, 0.3], range: [0.6 - LANES, 0.9], visible: false, fixedrange: true };
let allGenes;

export async function genesWithin(chromosome, first, last) {
  const own = new Map(await (allGenes ??= unpacked("genes"))).get(chromosome) ?? [];
  return own.filter(([, start, end]) => start <= last && end >= first);
}

export function nearestGene(genes, position) {
  const distance = ([, start, end]) => Math.max(start - position, position - end, 0);
  return genes.reduce((best, gene) => (distance(gene) < distance(best) ? gene : best), genes[0])?.[0];
}

/**
 * Puts each gene in the first lane where neither its line nor its name meets another, and says how many found none.
 * `toX` turns a position into the plot's x.
 */
export function geneTrack(genes, first, last, pixels, toX) {
  const lanes = Array.from({ length: LANES }, () => []), traces = [];
  for (const [name, start, end, strand] of genes) {
    const from = Math.max(start, first), to = Math.min(end, last), middle = (from + to) / 2;
    const half = Math.max(to - from, (name.length + 3) * LETTER * (last - first) / pixels) / 2;
    const lane = lanes.findIndex((taken) => taken.every(([centre, reach]) => Math.abs(centre - middle) > reach + half));
    if (lane < 0) continue;
    lanes[lane].push([middle, half]);
    traces.push({
      type: "scatter", mode: "lines+text", x: [from, middle, to].map(toX), y: [-lane, -lane, -lane], yaxis: "y2",
      text: ["", `<i>${plain(name)}</i>${{ "+": " →", "-": " ←" }[strand] ?? ""}`, ""], textposition: "top center", textfont: { size: 10 },
      line: { color: "#1c2430", width: 3 }, hoverinfo: "skip", showlegend: false, cliponaxis: false,
    });
  }
  return { traces, remark: traces.length < genes.length ? `; ${traces.length} of ${grouped(genes.length)} genes fit, so zoom in for the rest` : "" };
}
