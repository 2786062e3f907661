// Who may call the service?
import { call, get } from "scorenorm/api.js";
import { action, confirmed, eventually, form } from "scorenorm/controls.js";
import { el, fill, hint, section, table, warning } from "scorenorm/dom.js";
import { choice, field, numberField } from "scorenorm/fields.js";
import { Done, announce } from "scorenorm/navigation.js";
import { when } from "scorenorm/numbers.js";
import { listed } from "scorenorm/words.js";

const ROLES = {
  verify: "Ask for decisions",
  enroll: "Also register scores",
  metrics: "Only read metrics",
  admin: "Do everything",
};
const DAY = 86_400_000;

const nameOf = (key) => key.name || `No. ${key.id}`;

async function revoke(key) {
  const question = `Whatever uses it will be refused from now on. Last used: ${key.last_used_at ? when(key.last_used_at) : "never"}.`;
  if (!(await confirmed({ kind: "key", name: nameOf(key) }, question, "Revoke"))) return null;
  await call("DELETE", `keys/${key.id}`);
  return new Done(`The key ${nameOf(key)} has been revoked.`);
}

function stateOf(key) {
  if (key.revoked_at) return `Revoked on ${when(key.revoked_at)}`;
  return key.expires_at && new Date(key.expires_at) < Date.now() ? "Expired" : action("Revoke", () => revoke(key));
}

function keysTable({ keys }) {
  const cells = (key) => [
    nameOf(key),
    ROLES[key.role],
    key.matchers ? listed(key.matchers) : "All",
    when(key.last_used_at),
    when(key.expires_at),
    stateOf(key),
  ];
  return table(["Key", "May", "Matchers", "Last used", "Expires", ""], keys.map(cells));
}

export async function keysView() {
  const listing = el("div", {}, keysTable(await get("keys")));
  const create = async ({ name, role, matchers, days }) => {
    const expires_at = days && new Date(Date.now() + days * DAY).toISOString();
    const made = await call("POST", "keys", { body: { name, role, expires_at, matchers: matchers.match(/[^\s,]+/g) } });
    fill(
      listing,
      eventually(async () => keysTable(await get("keys"))),
    );
    // It stays until it is dismissed, whatever becomes of this screen.
    announce(`The key ${name}`, "#/keys", warning("Copy it now. It can't be shown again: ", el("code", {}, made.key)));
  };
  const fields = [
    field("What it is for", "name", { required: true, maxlength: 256 }),
    choice("It may", "role", ROLES),
    field("Only these matchers (optional)", "matchers"),
    numberField("Expires in days (optional)", "days", { min: 0.001, max: 36_500 }),
  ];
  return [
    section(
      "All keys",
      listing,
      hint("To replace a key, hand out a new one, and revoke the old one once it is no longer used."),
    ),
    section("New key", form(fields, "Create key", create)),
  ];
}
