#!/bin/sh
# Fetches what the sandbox tests need into the cache: a Docker engine, compose, bubblewrap, skopeo and two root
# folders. It needs root, Debian or Ubuntu, and micromamba. Packages are unpacked and not installed, so that
# nothing starts a system daemon.
set -eu
kit=${ROLLCAGE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rollcage}/test-sandboxes-1
[ ! -e "$kit/ready" ] || exit 0
rm -rf "$kit"
mkdir -p "$kit/debs/partial" "$kit/bin"
cd "$kit"

apt-get update -qq
apt-get install -qq --yes --download-only --reinstall --no-install-recommends -o Dir::Cache::archives="$kit/debs" \
    docker.io containerd runc tini iptables skopeo debootstrap >/dev/null
for deb in debs/*.deb; do dpkg -x "$deb" debian; done
micromamba create --quiet --yes --prefix "$kit/conda" --channel conda-forge bubblewrap docker-compose >/dev/null

wrap() {
    printf '#!/bin/sh\nexport LD_LIBRARY_PATH=%s XTABLES_LIBDIR=%s/xtables\nexec %s "$@"\n' "$lib" "$lib" "$2" >"bin/$1"
    chmod +x "bin/$1"
}
lib=$kit/debian/usr/lib/$(uname -m)-linux-gnu
for name in bin/docker sbin/dockerd bin/containerd bin/containerd-shim-runc-v2 sbin/runc sbin/docker-proxy bin/skopeo; do
    wrap "${name#*/}" "$kit/debian/usr/$name"
done
for name in iptables ip6tables; do wrap $name "$kit/debian/usr/sbin/xtables-nft-multi $name"; done
ln -s "$kit/debian/usr/bin/tini-static" bin/docker-init
ln -s "$kit/conda/bin/bwrap" "$(find "$kit/conda" -name docker-compose -type f | head -n 1)" bin/

DEBOOTSTRAP_DIR=$kit/debian/usr/share/debootstrap debian/usr/sbin/debootstrap --variant=minbase \
    --include=python3,python3-pytest,curl,git bookworm python >debootstrap.log
rm -rf python/var/cache/apt/archives/*.deb python/var/lib/apt/lists/*_* python/usr/share/doc python/usr/share/locale
cp -a python plain
rm -rf plain/usr/bin/python* plain/usr/bin/pytest* plain/usr/lib/python*
rm -rf debs
touch ready
