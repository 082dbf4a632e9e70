// The public API, and the curl command for each call that does something.

import { byId } from "./dom.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function showCurl(method, url, body, key) {
  const lines = [`curl -X ${method} ${quoted(url.href)}`];
  if (key) lines.push('-H "Authorization: Bearer $KSHOT_API_KEY"');
  // Pictures are too long for an argument, so the body goes through standard input.
  if (body) lines.push(`-H 'Content-Type: application/json' -d @- <<'JSON'\n${body}\nJSON`);
  byId("curl").textContent = lines.join(" \\\n  ");
  byId("call").hidden = false;
}

export async function call(method, path, fields) {
  const url = new URL(`v1/${path}`, location.href);
  const key = sessionStorage.getItem("key");
  const body = fields && JSON.stringify(fields);
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  if (method !== "GET") showCurl(method, url, body, key);
  const reply = await fetch(url, { method, headers, body }).catch(() => {
    throw new Error("The service doesn't answer. Is it still running?");
  });
  if (reply.status === 401) {
    byId("key-form").hidden = false;
    byId("key").focus();
    throw new Error(key ? "That key is wrong or has been revoked." : "Enter a key to go on.");
  }
  if (!reply.ok) throw new Error((await reply.json()).detail);
  return reply.status === 204 ? null : reply.json();
}

export const pathOf = (task) => `tasks/${encodeURIComponent(task.id)}`;

export async function settled(task) {
  while (["queued", "running"].includes(task.status)) task = await call("GET", `${pathOf(task)}?wait=20`);
  return task;
}

export async function predict(task, inputs) {
  return (await call("POST", `${pathOf(task)}/predictions`, { inputs, top_k: 8 })).predictions;
}
