// Shows the page that the address names, and keeps it current.
// A page has `load` (its data), `draw` (its elements) and `trail` (the way back up), and may be `isLive`.
// Its `arrive` runs once it is drawn.

import { current, link } from "./address.js";
import { compare } from "./compare.js";
import { config } from "./config.js";
import { fill, h } from "./dom.js";
import { episode } from "./episode.js";
import { episodes } from "./episodes.js";
import { percent } from "./format.js";
import { listenForKeys } from "./keys.js";
import { overview } from "./overview.js";
import { runs } from "./runs.js";
import { ask, isReport } from "./source.js";
import { restoreTheme } from "./theme.js";
import { empty, meter } from "./widgets.js";

const PAGES = new Map(Object.entries({ runs, run: overview, episodes, config, episode, compare }));
const [main, offline] = ["page", "offline"].map((id) => document.getElementById(id));
let visit = new AbortController();
let lastPlace;

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const { page: name, state } = current();
  const page = PAGES.get(name);
  const load = () => page.load(state, (question, given) => ask(question, given, signal));
  main.setAttribute("aria-busy", "true");
  drawTrail(page?.trail(state) ?? [["Runs", link("runs")], ["Not found"]]);
  let data;
  try {
    if (!page) throw new Error(`There is no page called '${name}'.`);
    await indexed([state.run, state.other].filter(Boolean), signal);
    data = await load();
    if (signal.aborted) return;
    replace(page.draw(data, state));
    const place = JSON.stringify([
      name,
      state.run,
      state.page,
      name === "episode" && [state.task, state.rollout],
    ]);
    if (place !== lastPlace) scrollTo(0, 0);
    lastPlace = place;
    page.arrive?.(state, data);
  } catch (error) {
    if (signal.aborted) return;
    replace(
      empty("This page cannot be shown", error.message, h("a.button", { href: link("runs") }, "All runs")),
    );
  }
  main.removeAttribute("aria-busy");
  offline.hidden = true;
  if (page?.isLive && !isReport) follow(load, (fresh) => page.draw(fresh, state), data, signal);
}

async function indexed(names, signal) {
  for (const run of names) {
    for (let share; (share = (await ask("progress", { run }, signal)).share) < 1;) {
      fill(main, empty(`Indexing ${run}`, `${percent(share)} read. This is done only once.`, meter(share)));
    }
  }
}

/** Asks again and again, more slowly if that is costly, and draws only what has changed. */
async function follow(load, draw, data, signal) {
  for (let drawn = JSON.stringify(data), pause = 1000; ;) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (signal.aborted) return;
    if (document.hidden) continue;
    const began = performance.now();
    try {
      const fresh = await load();
      if (signal.aborted) return;
      if (JSON.stringify(fresh) !== drawn && !isInUse()) {
        replace(draw(fresh));
        drawn = JSON.stringify(fresh);
      }
      offline.hidden = true;
    } catch (error) {
      if (signal.aborted) return;
      fill(offline, error.message).hidden = !data;
    }
    pause = Math.max(1000, 5 * (performance.now() - began));
  }
}

/** Drawing again would drop a selection of text, or close a menu. */
function isInUse() {
  const isChoosing = CSS.supports("selector(:open)") && main.querySelector("select:open");
  return isChoosing || (getSelection().type === "Range" && main.contains(getSelection().anchorNode));
}

/** The focus, what is being typed and the scroll of lists pass to the new elements with the same ids. */
function replace(content) {
  const old = document.activeElement;
  const scrolls = [...main.querySelectorAll(".scroll[id]")].map((list) => [list.id, list.scrollTop]);
  const typed = old?.type === "search" && [old.value, old.selectionStart, old.selectionEnd];
  fill(main, content);
  for (const [id, top] of scrolls) document.getElementById(id)?.scrollTo(0, top);
  const same = old?.id && document.getElementById(old.id);
  if (!same) return;
  same.focus({ preventScroll: true });
  if (typed && "isEdited" in old.dataset) {
    [same.value, same.dataset.isEdited] = [typed[0], ""];
    same.setSelectionRange(typed[1], typed[2]);
  }
}

function drawTrail(trail) {
  const step = ([text, href], at) =>
    h(href ? "a" : "span", { href, "data-key": at === trail.length - 2 && "u" }, text);
  fill(document.getElementById("trail"), trail.map(step));
  document.title = `${trail.at(-1)[0]} · Rollcage`;
}

restoreTheme();
listenForKeys();
addEventListener("hashchange", show);
show();
