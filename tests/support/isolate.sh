#!/bin/sh
# Runs a command with a clean environment, a scratch home, and no network but loopback.
set -eu
if [ "${1:-}" != --inside ]; then
    [ "$(id -u)" = 0 ] || as_root=--map-root-user
    exec unshare --net ${as_root:-} sh "$0" --inside "$@"
fi
shift
ip link set lo up
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
cache=${ROLLCAGE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rollcage}
env -i PATH="$PATH" LANG=C.UTF-8 HOME="$home" ROLLCAGE_CACHE="$cache" "$@"
