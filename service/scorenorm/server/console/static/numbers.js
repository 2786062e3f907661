// Numbers as people read and type them. No rounding may make a sentence untrue.

export const NONE = "–";
const LEAST_RATE = 1e-6;
const INVERSES = {
  none: (value) => value,
  atanh: Math.tanh,
  logit: (value) => 1 / (1 + Math.exp(-value)),
  log: Math.exp,
};

const rounded = (value, digits) => Number(value.toPrecision(digits));

export const count = (value) => (value == null ? NONE : value.toLocaleString("en"));
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const number = (value) => (value == null ? NONE : String(rounded(value, 4)));
export const when = (time) =>
  time ? new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" }) : NONE;
export const interval = (range) => range && `${percent(range[0])} to ${percent(range[1])}`;
export const asPercent = (rate) => rounded(100 * rate, 12);
export const asRate = (percentage) => rounded(percentage / 100, 12);
// For what somebody chose, as opposed to what was measured.
export const exactPercent = (rate) => `${asPercent(rate)}%`;
// Profiles are kept after the matcher's transform.
export const inOwnUnits = (matcher, value) => INVERSES[matcher.transform](value);

// To three digits, but never rounded to none or all.
export function percent(rate) {
  if (rate == null) return NONE;
  if (rate > 0 && rate < LEAST_RATE) return `<${percent(LEAST_RATE)}`;
  if (rate > 0.999 && rate < 1) return `${rounded(100 - rounded(100 * Math.max(1 - rate, LEAST_RATE), 1), 12)}%`;
  return `${rounded(100 * rate, 3)}%`;
}

// Rounded toward the strict side, so that every score past what is shown is accepted. It takes as many digits
// as keep the score `beside` it on its true side.
export function threshold(value, direction, beside = null) {
  const sign = direction === "lower" ? -1 : 1;
  const passes = (limit) => sign * beside > sign * limit;
  for (let digits = 4; digits < 16 && value; digits++) {
    const step = 10 ** (Math.floor(Math.log10(Math.abs(value))) + 1 - digits);
    const nearest = rounded(value, digits);
    const shown = sign * nearest >= sign * value ? nearest : rounded(nearest + sign * step, digits);
    if (beside == null || passes(shown) === passes(value)) return String(shown);
  }
  return String(value);
}

// Takes a decimal comma or point. Throws the reason if the text is no number, or could be two.
export function parsed(text) {
  const typed = text.trim().replace("−", "-");
  if (!/^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(typed)) throw new Error("Type a number, such as 0.5 or 0,5.");
  if (/^[+-]?[1-9]\d{0,2},\d{3}$/.test(typed)) {
    throw new Error(`Type ${typed.replace(",", "")} or ${typed.replace(",", ".")}: this could be either.`);
  }
  return Number(typed.replace(",", "."));
}
