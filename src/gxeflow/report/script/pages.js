// The page of a pair or of a lead, from the blocks that `pages.py` describes.

import { drawCurves } from "./curves.js";
import { element, prose } from "./dom.js";
import { drawIntervals } from "./intervals.js";
import { drawManhattan, drawQuantiles } from "./manhattan.js";
import { drawRegion } from "./region.js";
import { tableOf } from "./table.js";

const DRAWERS = { manhattan: drawManhattan, quantiles: drawQuantiles, region: drawRegion, intervals: drawIntervals, curves: drawCurves };

function blockOf(block, title, drawings) {
  if (block.table) return tableOf({ ...block.table, name: `${title} ${block.table.name}` });
  if (block.heading) return element("h3", block.heading);
  if (block.link) return element("p", element("a", block.text, { href: block.link }));
  if (!block.plots) return element("p", prose(block.text), { className: block.style ?? "" });
  const views = block.plots.map((plot) => {
    const view = element("div", [], { className: plot.kind });
    drawings.push(() => DRAWERS[plot.kind](view, plot));
    return view;
  });
  const row = element("div", views, { className: `plots ${block.plots[0].kind}` });
  row.style.setProperty("--lines", Math.max(...block.plots.map((plot) => plot.lines?.length ?? 0)));
  return row;
}

/** Fills a section with a page, and gives the functions that draw its plots. With no page, it hides the section. */
export function fill(section, page) {
  const drawings = [];
  for (const view of section.querySelectorAll(".js-plotly-plot")) Plotly.purge(view);
  section.hidden = !page;
  section.replaceChildren(...(page ? [element("h2", page.title, { tabIndex: -1 }), ...page.blocks.map((block) => blockOf(block, page.title, drawings))] : []));
  return drawings;
}
