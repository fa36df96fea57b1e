// The variants around a lead, coloured by their LD with it.

import { GENE_AXIS, geneTrack, genesWithin } from "./genes.js";
import { GREY, LEAD, LINE, described, dots, draw, level, raiseDiamonds, spelt, titled, zooming } from "./plot.js";

const LD_BANDS = [
  [0, "under 0.2", "#313695"], [0.2, "0.2 to 0.4", "#74ADD1"], [0.4, "0.4 to 0.6", "#66BD63"],
  [0.6, "0.6 to 0.8", "#FDAE61"], [0.8, "0.8 to 1", "#D73027"],
];

export async function drawRegion(view, { region, chromosome, title, axis, threshold }) {
  const [itself, ...others] = region.id.map((id, at) => ({ id, position: region.position[at], height: region.height[at], r2: region.r2?.[at] }));
  const trace = (own, marker, name) => dots(own.map((one) => one.position / 1e6), own.map((one) => one.height), { size: 7, line: { width: 0.5, color: "#333333" }, ...marker }, {
    name, hoverinfo: "text", text: own.map((one) => described(one.id, chromosome, one.position, spelt(one.height), region.r2 && `r² = ${one.r2}`)),
  });
  const inBand = (band) => others.filter(({ r2 }) => r2 >= LD_BANDS[band][0] && r2 < (LD_BANDS[band + 1]?.[0] ?? 2));
  const bands = region.r2 ? LD_BANDS.map(([, name, color], band) => trace(inBand(band), { color }, `r² ${name}`)) : [trace(others, { color: GREY })];
  const traces = [...bands, trace([itself], { size: 13, symbol: "diamond", color: LEAD }, "lead")];
  const ends = [Math.min(...region.position), Math.max(...region.position)], margin = (ends[1] - ends[0]) / 30 || 1000;
  await zooming(view, async (range = [(ends[0] - margin) / 1e6, (ends[1] + margin) / 1e6], heights) => {
    const [first, last] = range.map((x) => x * 1e6);
    const track = geneTrack(await genesWithin(chromosome, first, last), first, last, view.clientWidth - 70, (position) => position / 1e6);
    await draw(view, title, [...traces, ...track.traces], {
      xaxis: { ...titled(`Chromosome ${chromosome}, Mb${track.remark}`), range, anchor: track.traces.length ? "y2" : "y" },
      yaxis: { ...titled(axis), range: heights ?? [0, 1.1 * Math.max(threshold ?? 1, ...region.height)], domain: [track.traces.length ? 0.32 : 0, 1] },
      yaxis2: { ...GENE_AXIS }, shapes: threshold ? [level(threshold, LINE)] : [],
      showlegend: Boolean(region.r2), legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", font: { size: 10 } },
    });
  });
  raiseDiamonds(view);
}
