// Signing in, and the way from a link to its view.
import { call, get, pathOf, setKey, signedIn } from "scorenorm/api.js";
import { failure, form, loading } from "scorenorm/controls.js";
import { dataView } from "scorenorm/data.js";
import { decisionsView } from "scorenorm/decisions.js";
import { buttonLink, el, fill, hint, link, notice, section, warning } from "scorenorm/dom.js";
import { field } from "scorenorm/fields.js";
import { healthView } from "scorenorm/health.js";
import { homeView } from "scorenorm/home.js";
import { keysView } from "scorenorm/keys.js";
import { locksView } from "scorenorm/locks.js";
import { Done, leave, linkTo, refresh, screenOf, takeFlash } from "scorenorm/navigation.js";
import { settingsView } from "scorenorm/settings.js";
import { thresholdView } from "scorenorm/threshold.js";
import { userView } from "scorenorm/user.js";
import { weakView } from "scorenorm/weak.js";

const VIEWS = {
  health: { label: "Health", draw: healthView },
  weak: { label: "Weak users", draw: weakView, only: "matcher", needsScores: true },
  user: { label: "One user", draw: userView },
  threshold: { label: "Threshold", draw: thresholdView, needsScores: true },
  decisions: { label: "Decisions", draw: decisionsView },
  locks: { label: "Locks", draw: locksView },
  data: { label: "Data", draw: dataView, only: "matcher" },
  settings: { label: "Settings", draw: settingsView },
};
const [header, main, news] = ["header", "main", "#news"].map((selector) => document.querySelector(selector));
let [latest, drawn, revoked] = [0, null, false];

const viewsOf = (kind) => Object.entries(VIEWS).filter(([, view]) => (view.only ?? kind) === kind);

function signInView() {
  const key = field("Admin key", "key", { type: "password", required: true, size: 40, pattern: "\\s*[!-~]+\\s*" });
  const signIn = async (values) => {
    await call("GET", "matchers", { as: values.key });
    setKey(values.key);
    revoked = false;
    return new Done();
  };
  return section(
    "Your key",
    revoked && warning("Your key has been revoked, or has expired. Sign in with another."),
    form(key, "Sign in", signIn),
    hint(
      "The server says at start where its key is. This page keeps the key in memory only, so reloading signs you out.",
    ),
  );
}

function signOut() {
  setKey(null);
  fill(news);
  refresh();
}

async function systemView(place) {
  const path = (rest) => pathOf(place.kind, place.name, rest);
  const system = await get(path());
  if (system.users === 0 && VIEWS[place.view].needsScores) {
    return [
      notice("This matcher has no scores yet."),
      buttonLink(linkTo("matcher", place.name, "data"), "Register scores"),
    ];
  }
  const at = (view, query) => linkTo(place.kind, place.name, view, query);
  return VIEWS[place.view].draw({ ...place, system, path, at });
}

function route() {
  if (!signedIn()) return { title: "Sign in", draw: signInView };
  const [path, text] = location.hash.split("?");
  if (path === "#/keys") return { title: "Keys", draw: keysView };
  const [, kind, name, view] = path.match(/^#\/(matcher|fusion)s\/([A-Za-z0-9][\w.-]*)\/(\w+)$/) ?? [];
  if (!kind || !viewsOf(kind).some(([each]) => each === view)) return { title: "Matchers", draw: homeView };
  const place = { kind, name, view, query: Object.fromEntries(new URLSearchParams(text)) };
  return { title: `${name}: ${VIEWS[view].label.toLowerCase()}`, place, draw: () => systemView(place) };
}

function drawHeader(place) {
  const tab = ([view, { label }]) =>
    el("a", { href: linkTo(place.kind, place.name, view), "aria-current": view === place.view && "page" }, label);
  fill(
    header,
    link("#/", "scorenorm"),
    place && el("nav", { "aria-label": "Views" }, viewsOf(place.kind).map(tab)),
    signedIn() &&
      el("div", { class: "account" }, link("#/keys", "Keys"), el("button", { onclick: signOut }, "Sign out")),
  );
}

async function show() {
  const { title, place, draw } = route();
  const [turn, screen, flash] = [++latest, `${title} ${screenOf(location.hash)}`, takeFlash()];
  const arrive = leave(screen === drawn);
  drawHeader(place);
  document.title = `${title} – scorenorm`;
  // Nothing of another screen may stay within reach. The same one stays, dimmed, so that the page doesn't jump.
  if (screen === drawn) main.querySelector("h1").after(loading());
  else fill(main, el("h1", {}, title), loading());
  [drawn, main.ariaBusy] = [screen, "true"];
  const shown = await Promise.resolve()
    .then(draw)
    .catch((error) => [failure(error, refresh), link("#/", "All matchers")]);
  // A slow view must not replace one that was asked for later.
  if (turn !== latest) return;
  fill(main, el("h1", {}, title), flash, shown).ariaBusy = null;
  if (signedIn()) arrive();
  else main.querySelector("input").focus();
}

addEventListener("revoked", () => {
  revoked = true;
  signOut();
});
addEventListener("hashchange", show);
show();
