// Locking an account, and lifting a lock of either kind.
import { call, get, pathOf } from "scorenorm/api.js";
import { action, confirmed, paged } from "scorenorm/controls.js";
import { hint, link, section, table } from "scorenorm/dom.js";
import { field } from "scorenorm/fields.js";
import { Done, userLink } from "scorenorm/navigation.js";
import { when } from "scorenorm/numbers.js";
import { REASONS, capitalized } from "scorenorm/words.js";

const PAGE = 10;

const lockPath = ({ kind, name }, id) => pathOf(kind, name, `/locks/${encodeURIComponent(id)}`);

export async function lock(place, id) {
  const answer = await confirmed(
    place,
    `Lock ${id}? Nobody will get in under this id until you lift the lock.`,
    "Lock",
    [field("Note (optional)", "note", { maxlength: 256 })],
  );
  if (!answer) return null;
  await call("PUT", lockPath(place, id), { body: { note: answer.note || null } });
  return new Done(`${id} has been locked.`);
}

export function unlockButton(place, { user_id, matcher }) {
  // A fusion shows its matchers' locks, which are lifted there.
  const owner = matcher ? { kind: "matcher", name: matcher } : place;
  return action(matcher ? `Unlock in ${matcher}` : "Unlock", async () => {
    if (!(await confirmed(owner, `Unlock ${user_id}, and forget their failed attempts?`, "Unlock"))) return null;
    await call("DELETE", lockPath(owner, user_id));
    return new Done(`${user_id} has been unlocked in ${owner.name}.`);
  });
}

export function locksView(place) {
  const cells = (each) => [
    userLink(place, each.user_id),
    [capitalized(REASONS[each.reason]), each.note && hint(each.note)],
    when(each.locked_at),
    each.until ? when(each.until) : "An admin unlocks it",
    unlockButton(place, each),
  ];
  const page = async (offset) => {
    const { total, locks } = await get(place.path("/locks"), { limit: PAGE, offset });
    return {
      total,
      content: total ? table(["User", "Why", "Since", "Until", ""], locks.map(cells)) : hint("Nobody is locked."),
    };
  };
  return section(
    "Locked accounts",
    paged(place.query, PAGE, page),
    hint("To lock an account, look it up under ", link(place.at("user"), "One user"), "."),
  );
}
