// Users' names reach the page only as text: through `append`, or escaped for Plotly, which reads some tags.

export const byId = (id) => document.getElementById(id);
export const study = JSON.parse(byId("study").textContent);
export const grouped = (number) => number.toLocaleString("en");

export function element(tag, content = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[content].flat());
  return made;
}

/** Sets what stands between backticks as code. */
export const prose = (text) => text.split(/`([^`]*)`/).map((part, at) => (at % 2 ? element("code", part) : part));

/** Reads the data that the page holds, compressed, under an ID. */
export function unpacked(id) {
  const text = atob(byId(id).textContent), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

export const fileName = (name) => name.replace(/[^\p{L}\p{N}._-]+/gu, "_").slice(0, 120);
export const save = (name, address) => element("a", [], { href: address, download: name }).click();

/** Makes many controls one stop for the tab key. The arrows move among them, `step` at a time up and down. */
export function roving(controls, step = 1) {
  controls.forEach((control, at) => {
    control.tabIndex = at ? -1 : 0;
    control.onkeydown = (event) => {
      const next = controls[at + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -step, ArrowDown: step }[event.key]];
      if (!next) return;
      event.preventDefault();
      [control.tabIndex, next.tabIndex] = [-1, 0];
      next.focus();
    };
  });
}
