// Registering a file: first what was understood, then storing it.
import { call } from "scorenorm/api.js";
import { action, confirmed, form } from "scorenorm/controls.js";
import {
  el,
  fill,
  folded,
  hint,
  link,
  notice,
  paragraph,
  row,
  section,
  strong,
  table,
  warning,
} from "scorenorm/dom.js";
import { checkbox, choice, field, fileField } from "scorenorm/fields.js";
import { applyLabels, namesFileOption } from "scorenorm/messages.js";
import { Done } from "scorenorm/navigation.js";
import { count, counted } from "scorenorm/numbers.js";
import { FILE_OPTIONS, LABELS, contents, listed, skipped } from "scorenorm/words.js";

const FORMATS = {
  "": "A table: CSV, Excel, JSON or Parquet",
  bob4: "Bob, 4 columns",
  bob5: "Bob, 5 columns",
  wespeaker: "WeSpeaker",
  speechbrain: "SpeechBrain",
  kaldi: "Kaldi, with a trials file",
  voxsrc: "VoxSRC, with a trials file",
  bozorth3: "bozorth3",
};
const COLUMNS = { user_id: "User", label: "Label", score: "Score", probe_id: "Presenter", session: "Session" };

const optionField = (name, size) => field(FILE_OPTIONS[name], name, { size });

function send(path, { file, trials, ...options }, outcome, query = {}) {
  const bar = el("progress", { "aria-label": "Upload" });
  fill(outcome, bar);
  // Once all is sent, the service still has to read it, for a time unknown.
  const onProgress = (share) => (share < 1 ? (bar.value = share) : bar.removeAttribute("value"));
  const body = new Blob(trials ? [file, trials] : [file]);
  return call("POST", path, { query: { ...options, trials_bytes: trials?.size, ...query }, body, onProgress });
}

async function register(place, values, replace, read, outcome) {
  const losers = `${counted(read.known_users, "user")} in ${values.file.name} will lose all their earlier scores. This can't be undone.`;
  if (replace && read.known_users && !(await confirmed(place, losers, "Replace"))) return null;
  const answer = await send(place.path("/scores"), values, outcome, { replace, file_name: values.file.name });
  if (answer.duplicate)
    return new Done(`${values.file.name} was already registered, as batch ${answer.batch_id}. Nothing was added.`);
  const next = !place.system.active_calibration_id && [
    " ",
    link(place.at("threshold"), "Choose a threshold"),
    " next.",
  ];
  const { user } = place.query;
  return new Done(
    [`Registered ${counted(answer.accepted, "score")} from ${values.file.name}, as batch ${answer.batch_id}.`, next],
    user && place.at("user", { id: user }),
  );
}

function doubts({ system, query }, read, replace) {
  const stranger = query.user && (read.users > 1 || read.rows[0].user_id !== query.user);
  return [
    ...read.notes.map(applyLabels),
    read.direction &&
      read.direction !== system.direction &&
      `Its genuine scores are ${read.direction} than its impostors', but this matcher expects ${system.direction} ones. Check the labels.`,
    read.missing_measures.length > 0 && `It has no column for the measures ${listed(read.missing_measures)}.`,
    stranger && `It has scores of other users than ${query.user}.`,
    replace && read.known_users > 0 && `It will replace the earlier scores of ${counted(read.known_users, "user")}.`,
  ].filter(Boolean);
}

function understood(place, values, replace, read) {
  const shown = Object.keys(COLUMNS).filter((name) => read.rows.some((each) => each[name] != null));
  const cells = (each) => shown.map((name) => (name === "label" ? LABELS[each.label] : String(each[name] ?? "")));
  const store = (outcome) => register(place, values, replace, read, outcome);
  return [
    el("h3", {}, "What was understood"),
    paragraph(
      strong(contents(read)),
      ` ${count(read.users - read.known_users)} of the users are new. `,
      skipped(read.skipped),
    ),
    doubts(place, read, replace).map((each) => warning(each)),
    table(
      shown.map((name) => COLUMNS[name]),
      read.rows.map(cells),
    ),
    read.stored_as && !replace
      ? notice(
          `These scores are already registered, as batch ${read.stored_as}. To bring back any that were removed since, tick “Replace”.`,
        )
      : row(
          action(`Register ${counted(read.genuine_scores + read.impostor_scores, "score")}`, store, { class: "main" }),
          hint("Nothing is stored yet."),
        ),
  ];
}

export function uploadSection(place) {
  const { user } = place.query;
  const others = folded(
    "My file has other columns, or no header",
    row(["user", "label", "score", "probe", "session", "trial"].map((role) => optionField(`${role}_column`, 10))),
    row(optionField("id_pattern"), optionField("session_pattern")),
    hint("A pattern picks the person out of a longer id. For id10001/video/1.wav, type ", el("code", {}, "^([^/]+)/")),
    row(
      optionField("fields", 28),
      choice(FILE_OPTIONS.decimal, "decimal", { "": "As in the file", point: "Point", comma: "Comma" }),
      optionField("charset", 10),
    ),
    hint("Fields are the header that a file lacks, as in ", el("code", {}, "test - score enroll label")),
    fileField(`${FILE_OPTIONS.trials_bytes}, if the labels are apart from the scores`, "trials"),
  );
  const fields = [
    fileField("Drop a score file here, or choose one", "file", true),
    others,
    choice(FILE_OPTIONS.format, "format", FORMATS),
    checkbox("Replace these users' earlier scores", "replace", Boolean(user)),
  ];
  const check = async ({ replace, ...values }, outcome) => {
    try {
      return understood(place, values, replace, await send(place.path("/scores/preview"), values, outcome));
    } catch (error) {
      others.open ||= namesFileOption(error);
      throw error;
    }
  };
  return section(
    user ? `Enrol ${user}` : "Register scores",
    hint(
      user && "Give a file with their new scores. ",
      "A table needs the columns user_id, label and score. With probe_id, for who presented, and session, the estimates are more honest.",
    ),
    form(fields, "Check the file", check),
  );
}
