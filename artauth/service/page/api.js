// Requests to the service. Each can be aborted, and fails with a message for the user.

const MESSAGES_BY_STATUS = {
  0: "the service cannot be reached; check your connection",
  401: "the API key is not valid; choose “Change key” and enter it again",
  403: "this API key can only read; ask for one that can write",
  500: "the service failed; if it fails again, tell its operator",
};

export const getApiKey = () => sessionStorage.getItem("key");
export const setApiKey = (key) => sessionStorage.setItem("key", key.trim());

/** Return a work's path in `resource`. A browser would remove the segments `.` and `..`, and the service strips the space. */
export const formatWorkPath = (resource, workId) => `${resource}/${encodeURIComponent(workId.replace(/^\.\.?$/, " $&"))}`;

function appendValues(target, values = {}) {
  for (const [name, value] of Object.entries(values)) {
    for (const item of [value].flat()) if (item !== undefined && item !== null) target.append(name, item);
  }
  return target;
}

/** Send a request under `/v1`, and return its JSON, or else its blob. Unlike fetch, XHR reports upload progress. */
export async function sendRequest(path, { form, query, method = form ? "POST" : "GET", signal, onprogress } = {}) {
  signal?.throwIfAborted();
  const url = new URL(`v1/${path}`, location.href);
  appendValues(url.searchParams, query);
  const request = new XMLHttpRequest();
  request.open(method, url);
  request.responseType = "blob";
  request.setRequestHeader("Authorization", `Bearer ${getApiKey()}`);
  if (onprogress) request.upload.onprogress = (event) => onprogress(event.loaded / event.total);
  signal?.addEventListener("abort", () => request.abort());
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(form && appendValues(new FormData(), form));
  });
  const isJson = request.response?.type === "application/json";
  const body = isJson ? JSON.parse(await request.response.text()) : request.response;
  signal?.throwIfAborted();
  if (request.status >= 200 && request.status < 300) return body;
  const message = MESSAGES_BY_STATUS[request.status] ?? body?.detail ?? `the service answered with HTTP ${request.status}; try again`;
  throw Object.assign(new Error(message), { status: request.status });
}

export const ignoreNotFound = (error) => (error.status === 404 ? null : Promise.reject(error));

/** Return a URL of `blob` that is valid until `signal` aborts. */
export function createBlobUrl(blob, signal) {
  const url = URL.createObjectURL(blob);
  signal.addEventListener("abort", () => URL.revokeObjectURL(url));
  return url;
}

/** Return a URL of the picture at `path`. An `img` element cannot send the API key itself. */
export async function fetchPictureUrl(path, options) {
  return createBlobUrl(await sendRequest(path, options), options.signal);
}
