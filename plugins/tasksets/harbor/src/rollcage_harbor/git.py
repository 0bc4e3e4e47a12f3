"""One commit of a repository, fetched once for the machine."""

import hashlib
import os
import re
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import rollcage as rc

FETCH_SECONDS = 1800
_COMMIT = re.compile(r"[0-9a-f]{40}")
_REMOTE = re.compile(r"(https?|ssh|git)://[^/]+/|[\w.-]+@[\w.-]+:")


@dataclass(frozen=True)
class Address:
    url: str
    ref: str = "HEAD"
    subdir: str = ""

    @classmethod
    def parse(cls, text: str) -> "Address":
        """`org/name` or a URL, and then `@ref` or `/tree/ref/subdir`."""
        start = match.end() if (match := _REMOTE.match(text)) else 0  # What comes before may have an @.
        path, _, ref = text[start:].partition("@")
        subdir = ""
        if not ref and (tree := re.fullmatch(r"(.+?)(?:/-)?/tree/([^/]+)/?(.*)", path)):
            path, ref, subdir = tree.groups()
        url = text[:start] + path
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", url) and not os.path.isdir(url):
            url = f"https://github.com/{url}"
        return cls(url, ref or "HEAD", subdir)


def is_remote(url: str) -> bool:
    return bool(_REMOTE.match(url))


def checkout(url: str, ref: str) -> Path:
    """The commit's files, with no history. A full commit id that was fetched before needs no network."""
    if url.startswith("-") or ref.startswith("-") or "\0" in url + ref:
        raise rc.UsageError(f"{url!r} at {ref!r} is not a git repository and a ref.")
    url = os.path.abspath(url) if os.path.isdir(url) else url
    home = rc.cache_folder("harbor") / hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
    home.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home, prefix="draft-") as scratch:
        git = _Git(url, ref, scratch)
        git("init", "--quiet", "--bare")
        commit = ref if _COMMIT.fullmatch(ref) else git.look_up()
        if commit and (home / commit).is_dir():
            return home / commit
        try:
            git("fetch", "--quiet", "--depth=1", "--", url, commit or ref)
        except rc.UsageError:
            if not re.fullmatch(r"[0-9a-f]{4,40}", commit or ref):
                raise
            # No server gives a commit by a short id, and some not by a full one.
            git("fetch", "--quiet", "--tags", "--", url, "+refs/heads/*:refs/heads/*")
        commit = git("rev-parse", "--verify", f"{commit or ref}^{{commit}}")
        (files := Path(scratch, "files")).mkdir()
        git("config", "remote.origin.url", url)  # Git LFS fetches from there.
        git("-c", "core.autocrlf=false", f"--work-tree={files}", "checkout", "--quiet", "--force", commit)
        with suppress(OSError):  # Another run was quicker.
            files.rename(home / commit)
    return home / commit


@dataclass(frozen=True)
class _Git:
    url: str
    ref: str
    folder: str

    def __call__(self, *arguments: str) -> str:
        # Inside a git hook, these would point at the user's own repository.
        env = {k: v for k, v in os.environ.items() if k not in ("GIT_WORK_TREE", "GIT_INDEX_FILE")}
        env |= {"GIT_DIR": f"{self.folder}/git", "GIT_TERMINAL_PROMPT": "0"}
        env["GIT_ALLOW_PROTOCOL"] = "https:http:ssh:git" + ":file" * (not is_remote(self.url))
        try:
            done = subprocess.run(
                ["git", *arguments], env=env, input=b"", capture_output=True, timeout=FETCH_SECONDS
            )
        except FileNotFoundError:
            problem = "git is not installed"
        except subprocess.TimeoutExpired:
            problem = f"it took over {FETCH_SECONDS} s"
        else:
            if not done.returncode:
                return done.stdout.decode(errors="replace").strip()
            problem = done.stderr.decode(errors="replace").strip()[-1000:]
        raise rc.UsageError(
            re.sub(r"://[^/\s]*@", "://", f"Cannot fetch {self.ref} of {self.url}: {problem}")
        )

    def look_up(self) -> str | None:
        listing = self("ls-remote", "--", self.url, self.ref, f"{self.ref}^{{}}")
        found = {name: commit for commit, name in (line.split("\t") for line in listing.splitlines())}
        names = (self.ref, f"refs/tags/{self.ref}^{{}}", f"refs/tags/{self.ref}", f"refs/heads/{self.ref}")
        return next((found[name] for name in names if name in found), None)
