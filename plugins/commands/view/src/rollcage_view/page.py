"""The page's own files, and the policy under which a browser runs them."""

import base64
import hashlib
import re
from importlib.resources import files

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.M)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|const|class) (\w+))", re.M)
_STYLESHEET = re.compile(r'<link rel="stylesheet" href="/_/static/([\w.]+)">')
_SCRIPT = '<script type="module" src="/_/static/main.js"></script>'


def static_files() -> dict[str, str]:
    return {file.name: file.read_text("utf-8") for file in (files(__package__) / "static").iterdir()}


def policy(script: str, style: str, connect: str) -> str:
    """With no Trusted Types policy allowed, the browser refuses to parse any string as markup."""
    return (
        f"default-src 'none'; script-src {script}; style-src {style}; connect-src {connect}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def standalone() -> tuple[str, str]:
    """The page with its script and styles inside it: what goes before a report's JSON, and what after."""
    sources = static_files()
    html, script = sources["index.html"], "".join(_joined("main", sources, {}).values())
    style = "".join(sources[name] for name in _STYLESHEET.findall(html))
    rules = policy(_hash(script), _hash(style), "'none'")
    head = f'<meta http-equiv="Content-Security-Policy" content="{rules}">\n<style>{style}</style>\n'
    before, after = _STYLESHEET.sub("", html).replace("<title>", head + "<title>").split(_SCRIPT)
    return (
        before + '<script type="application/json" id="report">',
        f'</script>\n<script type="module">{script}</script>{after}',
    )


def _joined(name: str, sources: dict[str, str], done: dict[str, str]) -> dict[str, str]:
    """Each module in a scope of its own, after those it imports. A file: page cannot import by name.

    It knows `import { a, b } from` and `export` before a declaration, and no other form.
    """
    if name not in done:
        source = sources[f"{name}.js"]
        for _, needed in _IMPORT.findall(source):
            _joined(needed, sources, done)
        exported = ", ".join(found[1] for found in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r"const \1 = $\2;", source))
        done[name] = f"const ${name} = (() => {{\n{body}return {{ {exported} }};\n}})();\n"
    return done


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
