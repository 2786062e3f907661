// Builds elements. Strings only ever become text nodes, so no id can become markup.

// With more columns, a phone shows each row as a card.
const NARROW_COLUMNS = 4;

export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export const section = (title, ...children) => el("section", {}, el("h2", { tabindex: -1 }, title), children);
export const columns = (...children) => el("div", { class: "columns" }, children);
export const row = (...children) => el("div", { class: "row" }, children);
export const link = (href, ...children) => el("a", { href }, children);
export const buttonLink = (href, label) => el("a", { href, class: "button" }, label);
export const folded = (summary, ...children) => el("details", {}, el("summary", {}, summary), children);
export const paragraph = (...children) => el("p", {}, children);
export const strong = (...children) => el("strong", {}, children);
export const hint = (...children) => el("p", { class: "hint" }, children);
export const notice = (...children) => el("p", { class: "notice" }, children);
export const warning = (...children) => el("p", { class: "warning" }, children);
export const success = (...children) => el("p", { class: "success", role: "status" }, children);

export function table(header, rows) {
  const head = el(
    "tr",
    {},
    header.map((name) => el("th", { scope: "col" }, name)),
  );
  const cell = (content, at) => el("td", { "data-label": header[at] || null }, el("div", {}, content));
  const body = rows.map((cells) => el("tr", {}, cells.map(cell)));
  const attributes = { class: header.length > NARROW_COLUMNS && "cards" };
  return el("div", { class: "scrolls" }, el("table", attributes, el("thead", {}, head), el("tbody", {}, body)));
}

export function figures(...entries) {
  const figure = ([name, value, note]) =>
    el("div", {}, el("dt", {}, name), el("dd", {}, strong(value), note && el("span", { class: "hint" }, note)));
  return el("dl", { class: "figures" }, entries.filter(Boolean).map(figure));
}
