// Links between screens, and what has to survive a change of screen: scroll, focus, and news of finished work.
import { pathOf, queryOf } from "scorenorm/api.js";
import { el, link, success } from "scorenorm/dom.js";

const [main, news] = ["main", "#news"].map((selector) => document.querySelector(selector));
const scrolled = new Map();
let [entry, waiting, flash] = [null, new AbortController(), null];

history.scrollRestoration = "manual";

export const linkTo = (kind, name, view, query = {}) => `#/${pathOf(kind, name, `/${view}`)}${queryOf(query)}`;
export const userLink = ({ kind, name }, id, query) => link(linkTo(kind, name, "user", { id, ...query }), id);
export const refresh = () => dispatchEvent(new Event("hashchange"));
export const screenOf = (hash) => hash.split("?")[0];

export function go(hash) {
  if (location.hash === hash) refresh();
  else location.hash = hash;
}

// Changes the link of the screen as it stands, so that Back and a bookmark lead to what is shown.
export function remember(changes) {
  const [screen, query] = location.hash.split("?");
  history.replaceState(
    history.state,
    "",
    screen + queryOf({ ...Object.fromEntries(new URLSearchParams(query)), ...changes }),
  );
}

// What work returns when the screen has to be drawn again, here or at the link `next`.
export class Done {
  constructor(message, next = null) {
    Object.assign(this, { message, next });
  }

  show() {
    flash = this.message && success(this.message);
    go(this.next ?? location.hash);
  }
}

export function takeFlash() {
  const taken = flash;
  flash = null;
  return taken;
}

export function clearSuccesses() {
  for (const each of document.querySelectorAll(".success")) (each.closest("#news > *") ?? each).remove();
}

// For work that ends after its screen was left.
export function announce(about, back, ...content) {
  const dismiss = el("button", { type: "button", onclick: () => (item.remove(), main.focus()) }, "Dismiss");
  const item = el("div", {}, link(back, about), content, dismiss);
  news.append(item);
}

// Enough to find the same control again once the screen has been drawn anew.
export function markOf(control) {
  const heading = control.closest("section")?.querySelector("h2")?.textContent;
  return main.contains(control)
    ? {
        heading,
        tag: control.tagName,
        name: control.name || control.textContent,
        row: control.closest("tr")?.firstChild.textContent,
      }
    : null;
}

function focusOn(mark) {
  const marked = (control) => JSON.stringify(markOf(control)) === JSON.stringify(mark);
  const control = mark && [...main.querySelectorAll("a, button, input, select")].find(marked);
  const heading = mark && [...main.querySelectorAll("h2")].find((each) => each.textContent === mark.heading);
  (control ?? heading ?? main).focus({ preventScroll: true });
}

// Call it before the screen changes. It returns what to call once the new one is there.
export function leave(stays) {
  waiting.abort();
  waiting = new AbortController();
  scrolled.set(entry, { top: scrollY, mark: markOf(document.activeElement) });
  const here = scrolled.get(entry);
  const followed = stays && !history.state && document.activeElement.tagName === "A";
  entry = history.state?.entry ?? Math.random();
  history.replaceState({ entry }, "");
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  clearSuccesses();
  const { top = 0, mark = null } = stays ? here : (scrolled.get(entry) ?? {});
  return () => arrive(top, mark, followed, waiting);
}

// Parts of a screen come late, so it is set right again after each, until the admin does something.
function arrive(top, mark, followed, until) {
  const restore = () => {
    scrollTo(0, top);
    focusOn(mark);
    // A link within a screen leads to the part that it changed.
    if (followed) main.querySelector(".linked h2")?.focus();
    main.querySelector(":scope > .success")?.scrollIntoView({ block: "nearest" });
  };
  const parts = new ResizeObserver(restore);
  parts.observe(main);
  restore();
  until.signal.addEventListener("abort", () => parts.disconnect());
  for (const type of ["wheel", "pointerdown", "keydown", "input"]) {
    addEventListener(type, () => until.abort(), { signal: until.signal, capture: true });
  }
}
