// Scores that lie far outside the others, as error codes do.
import { call, get } from "scorenorm/api.js";
import { action, confirmed, paged } from "scorenorm/controls.js";
import { hint, row, table } from "scorenorm/dom.js";
import { Done, userLink } from "scorenorm/navigation.js";
import { counted } from "scorenorm/numbers.js";
import { LABELS } from "scorenorm/words.js";

const PAGE = 10;

async function remove(place, total, user_id) {
  const question = `Remove ${counted(total, "wild score")}${user_id ? ` of ${user_id}` : ""}, and no others? This can't be undone.`;
  if (!(await confirmed(place, question, "Remove"))) return null;
  const { removed, kept } = await call("DELETE", place.path("/wild-scores"), { query: { user_id } });
  const stay = kept
    ? ` ${counted(kept, "score")} had to stay: without them, anyone could get in as a user who has to enrol again.`
    : "";
  return new Done(`Removed ${counted(removed, "wild score")}.${stay}`);
}

// Of one user, or of all.
export function wildScores(place, user_id) {
  const cells = (each) => [userLink(place, each.user_id), LABELS[each.label], String(each.score), each.batch_id];
  const page = async (offset) => {
    const { total, scores } = await get(place.path("/wild-scores"), { user_id, limit: PAGE, offset });
    const listing = [
      hint("They lie far outside the others, as error codes do."),
      table(["User", "Label", "Score", "Batch"], scores.map(cells)),
      row(action("Remove the wild scores", () => remove(place, total, user_id))),
    ];
    return { total, content: total ? listing : hint("There are no wild scores.") };
  };
  return paged(place.query, PAGE, page, "wild");
}
