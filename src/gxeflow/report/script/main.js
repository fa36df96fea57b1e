// Starts the page, and shows the pair and the lead that its address names.

import { byId, element, save, study, unpacked } from "./dom.js";
import { fill } from "./pages.js";
import { enliven } from "./table.js";

const canonical = (hash) => new URLSearchParams(hash.replace("#", "")).toString();
let shown = {}, following = Promise.resolve();

async function follow({ isRedrawn = false } = {}) {
  const address = new URLSearchParams(location.hash.slice(1));
  const named = study.pairs.findIndex(([trait, exposure]) => trait === address.get("trait") && exposure === address.get("exposure"));
  const number = named < 0 ? shown.number ?? study.first : named, width = byId("overview").clientWidth;
  byId("unknown").hidden = named >= 0 || !address.has("trait");
  if (!byId("unknown").hidden) byId("unknown").scrollIntoView();
  if (number === null || (named < 0 && shown.width === width)) return;
  const pair = number === shown.number ? shown.pair : await unpacked(`pair-${number}`);
  const lead = named < 0 ? shown.lead : pair.leads.find(({ link }) => canonical(link) === canonical(location.hash));
  const drawings = [...(pair === shown.pair && !isRedrawn ? [] : fill(byId("pair"), pair)), ...fill(byId("lead"), lead)];
  shown = { number, pair, lead, width };
  for (const link of byId("overview").querySelectorAll("a.cell")) link.ariaCurrent = canonical(link.hash) === canonical(pair.link) || null;
  if (named >= 0 && !isRedrawn) {
    const heading = byId(lead ? "lead" : "pair").firstChild;
    if (address.has("lead") && !lead) heading.after(element("p", `This page has no lead ${address.get("lead")} for this pair.`, { className: "warning" }));
    heading.focus({ preventScroll: true });
    heading.scrollIntoView();
  }
  await Promise.all(drawings.map((drawing) => drawing()));
}

/** One page is finished before the next is begun. */
function followInTurn(options) {
  document.body.ariaBusy = true;
  const own = following = following.then(() => follow(options)).catch(reportError).then(() => {
    if (own === following) document.body.ariaBusy = false;
  });
}

for (const holder of document.querySelectorAll(".table")) enliven(holder, () => unpacked(holder.dataset.rows));
for (const image of document.querySelectorAll("figure img")) {
  image.previousElementSibling.append(" ", element("button", "Save", { onclick: () => save(image.dataset.name, image.src) }));
}
addEventListener("hashchange", () => followInTurn());
// The address does not change when the open link is followed again.
addEventListener("click", ({ target }) => location.hash && target.closest("a")?.hash === location.hash && followInTurn());
let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => shown.width !== byId("overview").clientWidth && followInTurn({ isRedrawn: true }), 200);
});
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
  // If every cell could break anywhere, a wide table would break its short words and its numbers too.
  for (const { classList, textContent } of document.querySelectorAll("th, td")) {
    classList.toggle("breaks", /\S{13}/.test(textContent));
    classList.toggle("long", textContent.length > 80);
    classList.toggle("wraps", textContent.includes(" "));
  }
});
if (study.pairs.length) followInTurn();
else document.body.ariaBusy = false;
