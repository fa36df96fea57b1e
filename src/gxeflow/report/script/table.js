// Tables that sort, search and download. A cell is a text, or has a `text` and a `link`, with any `style` and sort `key`.

import { element, fileName, grouped, roving, save, study } from "./dom.js";
import { asTyped, matcher, sortKey } from "./search.js";

const textOf = (cell) => cell.text ?? cell;

function rowOf(cells, table) {
  return element("tr", cells.map((cell, column) => {
    const content = typeof cell === "string" ? cell : element("a", cell.text, { href: cell.link, className: cell.style ?? "" });
    return element("td", content, { className: column < table.texts ? "" : "n" });
  }));
}

function sorted(rows, table, column, sign) {
  const order = new Intl.Collator("en", { numeric: true }), isText = column < table.texts;
  const keyed = rows.map((row) => ({ row, key: isText ? textOf(row[column]) : row[column].key ?? sortKey(textOf(row[column])) }));
  keyed.sort(({ key: one }, { key: other }) => (
    isText ? sign * order.compare(one, other) : Number.isNaN(one) - Number.isNaN(other) || sign * (one - other) || 0
  ));
  return keyed.map(({ row }) => row);
}

/** A text that a spreadsheet would run gets an apostrophe. */
function asField(cell, isNumber) {
  const text = textOf(cell) === "–" ? "NA" : isNumber ? asTyped(textOf(cell)) : textOf(cell);
  const safe = /^\s*[=+\-@]/.test(text) && !/^-[\d.][\d.e%() to±-]*$|^[-+?]+$/.test(text) ? `'${text}` : text;
  return /[\t\n\r"]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function download(table, rows) {
  const lines = [table.headers.map((name) => asField(name)), ...rows.map((row) => row.map((cell, at) => asField(cell, at >= table.texts)))];
  const file = new Blob(lines.map((line) => `${line.join("\t")}\n`), { type: "text/tab-separated-values" });
  save(`${fileName(table.name)}.tsv`, URL.createObjectURL(file));
}

function status(table, nFound, isSearched) {
  const held = grouped(table.rows.length), shown = nFound > study.shownRows ? `; the first ${grouped(study.shownRows)} are shown` : "";
  if (isSearched) return `${nFound ? grouped(nFound) : "None"} of these ${held} rows ${nFound === 1 ? "matches" : "match"}${shown}.`;
  return shown ? `${held} rows${shown}. Search or sort to see the others.` : "";
}

/** Gives its controls to a table that is in the page. `load` gives its data, which are not needed before they are used. */
export function enliven(holder, load) {
  const headers = [...holder.querySelectorAll("th")], body = holder.querySelector("tbody"), said = holder.querySelector("[role=status]");
  const box = element("input", [], { type: "search", placeholder: "Search by whole words", ariaLabel: "Search this table" });
  const linkRows = () => roving([...body.querySelectorAll("a")], body.rows[0]?.querySelectorAll("a").length || 1);
  let loaded, order;
  const data = () => (loaded ??= load());

  async function chosen() {
    const table = await data(), matches = matcher(box.value);
    const exposures = table.name === "overview" ? table.headers.slice(1) : []; // there a pair is a row and a column
    const found = table.rows.filter((row) => matches([...row.map(textOf), ...exposures]));
    return [table, order ? sorted(found, table, ...order) : found];
  }

  async function refresh() {
    const [table, found] = await chosen();
    body.replaceChildren(...found.slice(0, study.shownRows).map((row) => rowOf(row, table)));
    said.textContent = status(table, found.length, Boolean(box.value.trim()));
    holder.querySelector(".scroll").scrollTop = 0;
    linkRows();
  }

  const buttons = headers.map((header, column) => header.appendChild(element("button", [...header.childNodes], {
    onclick() {
      order = [column, header.ariaSort === "ascending" ? -1 : 1];
      for (const other of headers) other.ariaSort = other !== header ? null : order[1] > 0 ? "ascending" : "descending";
      return refresh();
    },
  })));
  box.oninput = refresh;
  const saving = element("button", "Download", { onclick: async () => download(...await chosen()) });
  holder.querySelector(".controls").prepend(...(body.rows.length > 5 ? [box] : []), saving);
  roving(buttons);
  linkRows();
}

/** Makes a table as `parts.html.j2` does. */
export function tableOf(table) {
  const head = element("tr", table.headers.map((name, at) => element("th", name, { className: at < table.texts ? "" : "n" })));
  const body = element("tbody", table.rows.slice(0, study.shownRows).map((row) => rowOf(row, table)));
  const file = table.file ? [`${table.lacks} `, element("a", table.file, { href: table.file })] : [];
  const holder = element("div", [
    element("div", [element("span", status(table, table.rows.length, false), { role: "status" }), element("span", file)], { className: "controls" }),
    element("div", element("table", [element("thead", head), body]), { className: "scroll" }),
  ], { className: "table" });
  enliven(holder, () => table);
  return holder;
}
