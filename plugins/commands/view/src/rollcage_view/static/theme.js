// Light or dark: the system's choice, until the reader makes another.

const root = document.documentElement;

export function restoreTheme() {
  root.dataset.theme = stored((storage) => storage.getItem("rollcage-theme")) ?? "";
  document.getElementById("theme").addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = theme === system ? "" : theme;
    stored((storage) => storage.setItem("rollcage-theme", root.dataset.theme));
  });
}

/** A browser may refuse storage to a page opened from a file. */
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}
