// What a run was started with.

import { h } from "./dom.js";
import { flat, isTable } from "./format.js";
import { tab } from "./frame.js";
import { card, facts } from "./widgets.js";

export const config = tab("config", {
  isLive: false,
  draw(_, run) {
    const entries = Object.entries(run.config);
    const sections = [
      ["run", { id: run.id, ...Object.fromEntries(entries.filter(([, value]) => !isTable(value))) }],
      ...entries.filter(([, value]) => isTable(value)),
      ["versions", run.versions ?? {}],
    ];
    const filled = sections.map(([name, values]) => [name, flat(values)]).filter(([, pairs]) => pairs.length);
    return h(
      ".masonry",
      filled.map(([name, pairs]) => card(name, null, facts(pairs))),
    );
  },
});
