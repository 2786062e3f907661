// Forms, buttons, dialogs and lists, and how each reports on its work.
import { el, fill, hint, link, paragraph } from "scorenorm/dom.js";
import { valuesOf } from "scorenorm/fields.js";
import { problem } from "scorenorm/messages.js";
import { Done, announce, clearSuccesses, remember } from "scorenorm/navigation.js";
import { count } from "scorenorm/numbers.js";

export const loading = (words = "Loading…") => el("p", { class: "hint loading", role: "status" }, words);

export function failure(error, retry) {
  return problem(error, error.mayPass && [" ", el("button", { type: "button", onclick: retry }, "Try again")]);
}

// `work` returns what to show in `outcome`, a Done, or nothing. If its screen has gone by then, that is news.
async function attempt(button, outcome, work) {
  // Unlike `disabled`, this leaves the focus where it is.
  if (button.ariaDisabled) return;
  const [screen, heading] = [location.hash, document.querySelector("h1")];
  button.ariaDisabled = "true";
  clearSuccesses();
  fill(outcome, loading("Working…"));
  const result = await Promise.resolve()
    .then(work)
    .catch((error) => error);
  const isHere = heading.isConnected && !heading.closest("[aria-busy]");
  if (result instanceof Done && isHere) return result.show();
  button.ariaDisabled = null;
  fill(outcome, result instanceof Error ? problem(result) : !(result instanceof Done) && result);
  if (isHere && outcome.isConnected) return;
  const title = heading.textContent;
  if (result instanceof Error) announce(title, screen, problem(result));
  else if (result instanceof Done && result.message)
    announce(title, result.next ?? screen, el("p", { class: "success" }, result.message));
}

// The service names a refused field as its API does.
function labelled(error, form) {
  const label = error.field && form.elements[error.field.split("[")[0]]?.labels?.[0].firstChild.textContent;
  return label ? new Error(error.message.replace(error.field, () => label)) : error;
}

export function form(fields, label, work) {
  let edits = 0;
  const button = el("button", { class: "main" }, label);
  const outcome = el("div", { "aria-live": "polite" });
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, async () => {
      const before = edits;
      const result = await Promise.resolve(work(valuesOf(node), outcome)).catch((error) => labelled(error, node));
      return edits === before || result instanceof Done || result instanceof Error
        ? result
        : hint("The form has changed meanwhile.");
    });
  };
  // An answer must not stand beside other values than it was given for.
  const oninput = () => (edits++, button.ariaDisabled || fill(outcome));
  const node = el("form", { onsubmit, oninput }, fields, button);
  return el("div", {}, node, outcome);
}

export function action(label, work, attributes = {}) {
  const outcome = el("div", { "aria-live": "polite" });
  const onclick = () => attempt(button, outcome, () => work(outcome));
  const button = el("button", { type: "button", onclick, ...attributes }, label);
  return el("div", {}, button, outcome);
}

// Gives the values of any `fields`, or null if the admin cancels or leaves the screen.
export function confirmed({ kind, name }, question, answer, fields = []) {
  return new Promise((resolve) => {
    let values = null;
    const onsubmit = (event) => (values = valuesOf(event.target));
    const onclose = () => (resolve(values), dialog.remove());
    const cancel = el(
      "button",
      {
        type: "button",
        autofocus: !fields.some(({ control }) => control.type === "text"),
        onclick: () => dialog.close(),
      },
      "Cancel",
    );
    const controls = el(
      "form",
      { method: "dialog", onsubmit },
      fields,
      el("div", { class: "row" }, cancel, el("button", { class: "main" }, answer)),
    );
    const dialog = el(
      "dialog",
      { onclose, "aria-label": answer },
      el("h2", {}, `The ${kind} ${name}`),
      paragraph(question),
      controls,
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}

// Fills in when `work` is done, so that one slow or refused part holds up no other.
export function eventually(work) {
  const node = el("div", { tabindex: -1 });
  const retry = () => (node.focus(), load());
  const load = async () => {
    fill(node, loading()).ariaBusy = "true";
    fill(node, await work().catch((error) => failure(error, retry))).ariaBusy = null;
  };
  load();
  return node;
}

// `page` takes an offset, and gives the `content` and the `total`, or at least whether there is `more`.
export function paged(query, size, page, parameter = "offset") {
  const node = el("div", { tabindex: -1 });
  let latest = 0;

  async function turn(offset, label) {
    const mine = ++latest;
    node.ariaBusy = "true";
    const shown = await drawn(offset).catch((error) => failure(error, () => turn(offset, label)));
    if (mine !== latest || !node.isConnected) return;
    fill(node, shown).ariaBusy = null;
    remember({ [parameter]: offset || null });
    const links = [...node.querySelectorAll("nav a")];
    (links.find((each) => each.textContent === label) ?? links[0] ?? node).focus();
  }

  function step(label, offset) {
    const anchor = link(location.hash, label);
    anchor.addEventListener("click", (event) => (event.preventDefault(), turn(offset, label)));
    return anchor;
  }

  async function drawn(offset) {
    const { content, total, more = offset + size < total } = await page(offset);
    // The last rows of a page may have been removed since.
    if (offset && offset >= total) return drawn(0);
    const place =
      total == null
        ? `Page ${count(offset / size + 1)}`
        : `${count(offset + 1)} to ${count(Math.min(offset + size, total))} of ${count(total)}`;
    const steps = [offset > 0 && step("Previous", Math.max(offset - size, 0)), more && step("Next", offset + size)];
    return [content, steps.some(Boolean) && el("nav", { class: "row", "aria-label": "Pages" }, place, steps)];
  }

  return eventually(async () => fill(node, await drawn(Math.max(Number(query[parameter]) || 0, 0))));
}

// A hint that follows a choice.
export function explained(choice, explanations) {
  const words = hint();
  const follow = () => fill(words, explanations[choice.control.value]);
  choice.addEventListener("change", follow);
  follow();
  return words;
}
