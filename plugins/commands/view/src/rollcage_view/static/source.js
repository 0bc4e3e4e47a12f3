// Where data comes from: the server, or the report that this page is part of.

import { queryOf } from "./address.js";
import { embedded } from "./embedded.js";

const element = document.getElementById("report");
const report = element && embedded(JSON.parse(element.textContent));

export const isReport = Boolean(report);

export async function ask(question, given = {}, signal = undefined) {
  if (report) return report[question](given);
  const response = await fetch(`/_/${question}?${queryOf(given)}`, { signal }).catch(() => {
    throw new Error("The viewer is not answering. Is rollcage view still running?");
  });
  const body = await response.json().catch(() => null);
  if (!response.ok)
    throw new Error(body?.error ?? `The viewer failed (HTTP ${response.status}). See its terminal.`);
  return body;
}

export const downloadLink = (run, path) => `/_/download?${queryOf({ run, path })}`;
