// The kinds of user that Doddington, and Yager and Dunstone, named after animals.
import { get } from "scorenorm/api.js";
import { zooChart } from "scorenorm/charts.js";
import { eventually } from "scorenorm/controls.js";
import { el, folded, hint, paragraph, section } from "scorenorm/dom.js";
import { go, userLink } from "scorenorm/navigation.js";
import { count, counted, inOwnUnits } from "scorenorm/numbers.js";
import { capitalized } from "scorenorm/words.js";

const NAMED = 500;
const HERDS = {
  goats: "hard to recognize",
  lambs: "easy to imitate",
  wolves: "good at imitating others",
  worms: "poor own scores, strong impostors",
  chameleons: "match everyone well",
  phantoms: "match no one well",
  doves: "strong own scores, poor impostors",
  sheep: "neither goats nor lambs",
};

function herd(place, animal, found) {
  const title = `${capitalized(animal)} (${count(found?.count)}): ${HERDS[animal]}`;
  if (!found?.users.length) return el("p", { class: "herd" }, title, !found && ". The scores don't say who presented.");
  const rest = found.users.length < found.count && hint(`These are ${count(found.users.length)} of them.`);
  return folded(
    title,
    el(
      "div",
      { class: "row" },
      found.users.map((id) => userLink(place, id)),
    ),
    rest,
  );
}

function whoIsShown({ system }, { points, users, users_with_both_labels: plottable }) {
  return [
    system.users > users && `${counted(system.users - users, "user")} with a broken profile can't be shown. `,
    users > plottable &&
      `${counted(users - plottable, "user")} can't be shown, for lack of genuine or of impostor scores. `,
    plottable > points.length && `Of the ${count(plottable)} who can, these are the weakest and a sample of the rest. `,
  ];
}

export function zooSection(place) {
  const { system, path, at } = place;
  const draw = async () => {
    const found = await get(path("/menagerie"), { limit: NAMED });
    const points = found.points.map((each) => ({
      ...each,
      x: inOwnUnits(system, each.genuine_mean),
      y: inOwnUnits(system, each.impostor_mean),
    }));
    return [
      paragraph(found.summary),
      points.length > 0 && zooChart(points, system.direction, (id) => go(at("user", { id }))),
      hint(whoIsShown(place, found), points.length > 0 && "Click a point to open that user."),
      Object.keys(HERDS).map((animal) => herd(place, animal, found[animal])),
    ];
  };
  return section("The zoo", eventually(draw));
}
