// Which scores are stored, and how do I add or remove some?
import { call, download, get } from "scorenorm/api.js";
import { action, confirmed, paged } from "scorenorm/controls.js";
import { hint, row, section, table } from "scorenorm/dom.js";
import { Done } from "scorenorm/navigation.js";
import { NONE, count, counted, when } from "scorenorm/numbers.js";
import { uploadSection } from "scorenorm/upload.js";
import { wildScores } from "scorenorm/wild.js";

const PAGE = 20;

async function remove(place, batch) {
  const file = batch.file_name ?? "this file";
  const what =
    batch.parts > 1
      ? `all ${batch.parts} parts of ${file}`
      : `batch ${batch.id}${batch.file_name ? ` (${file})` : ""} and its ${counted(batch.stored, "score")}`;
  if (!(await confirmed(place, `Remove ${what}? This can't be undone.`, "Remove"))) return null;
  await call("DELETE", place.path(batch.upload ? `/uploads/${batch.upload}` : `/batches/${batch.id}`));
  return new Done(`Removed ${what}.`);
}

function batches(place) {
  const { name, query, path } = place;
  const cells = (batch) => [
    batch.id,
    [batch.file_name ?? batch.upload ?? NONE, batch.parts > 1 && `, part ${batch.part} of ${batch.parts}`],
    when(batch.created_at),
    count(batch.stored),
    action("Remove", () => remove(place, batch)),
  ];
  return paged(query, PAGE, async (offset) => {
    const found = await get(path("/batches"), { limit: PAGE, offset });
    const exporting = action("Export all scores", () => download(path("/scores"), {}, `${name}-scores.csv`));
    const listing = [table(["Batch", "File", "Registered", "Scores", ""], found.batches.map(cells)), row(exporting)];
    return { total: found.total, content: found.total ? listing : hint("No scores yet. Register a file above.") };
  });
}

export const dataView = (place) => [
  uploadSection(place),
  section("Batches", batches(place)),
  place.system.users > 0 && section("Wild scores", wildScores(place)),
];
