#!/bin/sh
# Fetches what a SkyPilot node needs into the cache: `sshd`, or `slurm` with the wheels that SkyPilot installs on
# a node. It needs root, Debian or Ubuntu, and micromamba. Packages are unpacked and not installed, so that
# nothing starts a system daemon.
set -eu
kit=${ROLLCAGE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rollcage}/test-$1-1
[ ! -e "$kit/ready" ] || exit 0
rm -rf "$kit"
mkdir -p "$kit/debs/partial"
cd "$kit"

packages="openssh-client openssh-server"
[ "$1" = sshd ] || packages="$packages munge rsync slurm-client slurmctld slurmd"
apt-get update -qq
apt-get install -qq --yes --download-only --reinstall --no-install-recommends -o Dir::Cache::archives="$kit/debs" \
    $packages >/dev/null
for deb in debs/*.deb; do dpkg -x "$deb" debian; done
if [ "$1" = slurm ]; then
    micromamba create --quiet --yes --prefix "$kit/python" --channel conda-forge python=3.10 pip >/dev/null
    python/bin/python -m pip wheel --quiet --wheel-dir wheels "$2" pip setuptools wheel
fi
rm -rf debs
touch ready
