#!/bin/sh
# Runs a command where what get_nodes.sh fetched looks installed, and root's home is the scratch one. With `slurm`
# it also starts a one-node Slurm for SkyPilot. Call it through isolate.sh. The mounts and processes are private,
# and end with the command: SkyPilot writes to the user's home, and kills processes by name.
set -eu
if [ "$1" != --inside ]; then
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    unshare --mount --uts --pid --fork --kill-child --mount-proc sh "$0" --inside "$state" "$@"
    exit
fi
state=$2 kind=$3 kit=$ROLLCAGE_CACHE/test-$3-1
shift 3
overlay() {
    mkdir -p "$state/upper$1" "$state/work$1"
    mount -t overlay overlay -o "lowerdir=$2,upperdir=$state/upper$1,workdir=$state/work$1" "$1"
}
overlay /usr "$kit/debian/usr:/usr"
overlay /etc /etc
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd
sed -i '/^root:/d; /^sshd:/d' /etc/passwd
sed -i "1i root:*:0:0::$HOME:/bin/bash\nsshd:*:65533:65534::/run/sshd:/bin/false" /etc/passwd
export SKYPILOT_DISABLE_USAGE_COLLECTION=1

if [ "$kind" = slurm ]; then
    mkdir -p /run/munge /etc/munge /etc/slurm /etc/uv "$HOME/.slurm" "$HOME/.sky" "$HOME/.ssh"
    hostname node
    ip address add 127.0.0.2/8 dev lo
    printf '127.0.0.1 localhost\n127.0.0.2 node\n' >"$state/hosts"
    mount --bind "$state/hosts" /etc/hosts

    # SkyPilot sets a node up from the internet. These give it the same things from the kit.
    ln -sf "$kit/python/bin/python3.10" /usr/local/bin/python3.10
    printf 'no-index = true\nfind-links = ["%s"]\n' "$kit/wheels" >/etc/uv/uv.toml
    export PIP_NO_INDEX=1 PIP_FIND_LINKS="$kit/wheels"
    cat >/usr/local/bin/curl <<END
#!/bin/sh
case "\$*" in
*/uv/install.sh) echo 'mkdir -p "\$UV_INSTALL_DIR" && cp "$(command -v uv)" "\$UV_INSTALL_DIR"' ;;
*) exec /usr/bin/curl "\$@" ;;
esac
END
    chmod +x /usr/local/bin/curl

    ssh-keygen -q -t ed25519 -N '' -f "$state/host"
    ssh-keygen -q -t ed25519 -N '' -f "$HOME/.ssh/login"
    cp "$HOME/.ssh/login.pub" "$HOME/.ssh/authorized_keys"
    /usr/sbin/sshd -f /dev/null -h "$state/host" -p 2222 -o ListenAddress=127.0.0.1 -o StrictModes=no
    printf 'Host local\n HostName 127.0.0.1\n Port 2222\n User root\n IdentityFile %s\n' "$HOME/.ssh/login" \
        >"$HOME/.slurm/config"
    echo 'allowed_clouds: [slurm]' >"$HOME/.sky/config.yaml"

    (umask 077 && head -c 1024 /dev/urandom >"$state/munge.key")
    /usr/sbin/munged --force --key-file "$state/munge.key" --log-file "$state/munge.log" --seed-file "$state/seed"
    cat >/etc/slurm/slurm.conf <<END
ClusterName=local
SlurmctldHost=node
SlurmUser=root
StateSaveLocation=$state/slurmctld
SlurmdSpoolDir=$state/slurmd
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MpiDefault=none
ReturnToService=2
NodeName=node CPUs=4 RealMemory=8192
PartitionName=main Nodes=node Default=YES MaxTime=INFINITE State=UP
END
    mkdir "$state/slurmctld" "$state/slurmd"
    for file in /usr/bin/*-wlm /usr/sbin/*-wlm; do [ ! -e "$file" ] || ln -sf "$file" "${file%-wlm}"; done
    env -i PATH=/usr/local/bin:/usr/bin:/usr/sbin sh -c 'slurmctld && slurmd'
    timeout 60 sh -c 'until sinfo | grep -q idle; do sleep 1; done' || { tail "$state"/*.log >&2; exit 1; }
fi
"$@"
