// The public API. The key lives in this variable alone, and is gone when the page closes.

let key = null;

export const signedIn = () => key !== null;
export const setKey = (value) => (key = value);
export const pathOf = (kind, name, rest = "") => `${kind}s/${encodeURIComponent(name)}${rest}`;

export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

const PROBLEM_TYPE_PREFIX = "urn:scorenorm:problem:";

// `status` is 0 if no response came. `type` and `field` are from the problem document.
export class Refusal extends Error {
  constructor(status, message, { type, field } = {}) {
    super(message);
    Object.assign(this, { status, field, type: type?.slice(PROBLEM_TYPE_PREFIX.length) });
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

async function answerOf(request, type) {
  const { status, response } = request;
  if (status < 300 && type === "blob") return response;
  const answer = response.type.includes("json") && response.size ? JSON.parse(await response.text()) : null;
  if (status < 300) return answer;
  if (status === 401) throw new Refusal(status, "The key is wrong, or has been revoked.");
  throw new Refusal(status, answer?.detail ?? `The service answered with status ${status}.`, answer ?? {});
}

// XMLHttpRequest, because fetch reports no upload progress.
export function call(method, path, { query = {}, body, headers = {}, onProgress, type = "json", as = key } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const media = body instanceof Blob ? "application/octet-stream" : "application/json";
    request.open(method, `v1/${path}${queryOf(query)}`);
    request.responseType = "blob";
    for (const header of Object.entries({ Authorization: `Bearer ${as}`, "Content-Type": media, ...headers })) {
      request.setRequestHeader(...header);
    }
    request.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    request.onerror = () => reject(new Refusal(0, "The service didn't answer. Check that it is running."));
    request.onload = () => {
      if (request.status === 401 && as === key) dispatchEvent(new Event("revoked"));
      resolve(answerOf(request, type));
    };
    request.send(body instanceof Blob ? body : JSON.stringify(body));
  });
}

export const get = (path, query) => call("GET", path, { query });

// For `catch`: what isn't there is null.
export const absent = (error) => (error.status === 404 ? null : Promise.reject(error));

// A PUT resets what it leaves out. So only what this form changed is laid over what is stored by now.
export async function amend(path, before, after, others = []) {
  const now = await get(path);
  const changed = (name) => JSON.stringify(after[name]) !== JSON.stringify(before[name]);
  const fields = [...Object.keys(after), ...others].map((name) => [
    name,
    name in after && changed(name) ? after[name] : now[name],
  ]);
  return call("PUT", path, { body: Object.fromEntries(fields) });
}

export async function download(path, query, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await call("GET", path, { query, type: "blob" }));
  link.download = name;
  link.click();
  URL.revokeObjectURL(link.href);
}
