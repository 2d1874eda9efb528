# shellcheck shell=bash
# Each check sources this first. It starts the check again in namespaces of its own, where /etc, /run and /var/lib
# are copies, and the kernel's settings and the control groups are read-only. Its processes end when it does.
set -euo pipefail

die() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

if [[ -z ${FERRICL_CHECK_DIR-} ]]; then
    ((EUID == 0)) || die "this needs root"
    FERRICL_CHECK_DIR=$(mktemp -d /var/tmp/ferricl-check.XXXXXX)
    export FERRICL_CHECK_DIR
    # systemd needs a control group to itself. This one has no controllers, and is removed afterwards.
    cgroup=$(findmnt -nft cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)/${FERRICL_CHECK_DIR##*/}
    trap '[[ ! -d $cgroup ]] || find "$cgroup" -depth -type d -delete; rm -rf "$FERRICL_CHECK_DIR"' EXIT
    FERRICL_CHECK_CGROUP=$cgroup timeout --foreground --signal KILL 2h \
        unshare --mount --pid --fork --kill-child --mount-proc --net --uts --ipc "$0" "$@" 9</proc/self/ns/net
    echo "$(basename "$0"): passed"
    exit
fi

cd "$(dirname "$0")/../.."
work=$FERRICL_CHECK_DIR
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
profile=${PROFILE:-release}
built=$target/${profile/#dev/debug}
ferricl=$built/ferricl
export XDG_CACHE_HOME=$work/cache XDG_CONFIG_HOME=$work/config CLBENCH_SECONDS=0
export FERRICL_CONNECT_SECONDS=60
unset FERRICL_SERVERS FERRICL_CONFIG XDG_RUNTIME_DIR

step() {
    printf '\n== %s\n' "$*"
}

# Runs a command on the machine's own network, for packages.
online() {
    nsenter --net=/proc/self/fd/9 "$@"
}

# Shows a command's output, which must match a pattern.
expect() {
    local output
    output=$("${@:2}" 2>&1) || die "\`${*:2}\` failed: $output"
    echo "$output"
    grep -Eq -- "$1" <<<"$output" || die "\`${*:2}\` did not print /$1/"
}

# The same, for a command that must fail.
refuse() {
    local output
    ! output=$("${@:2}" 2>&1) || die "\`${*:2}\` succeeded: $output"
    echo "$output"
    grep -Eq -- "$1" <<<"$output" || die "\`${*:2}\` did not print /$1/"
}

eventually() {
    local deadline=$((SECONDS + ${PATIENCE_SECONDS:-300}))
    until "$@" &>"$work/attempt"; do
        ((SECONDS < deadline)) || die "gave up waiting for \`$*\`: $(<"$work/attempt")"
        sleep 1
    done
}

# Mounts a writable copy of a directory.
overlay() {
    local changes
    changes=$(mktemp -d -p "$work")
    mkdir -p "$changes"/{upper,work} "$2"
    mount -t overlay -o "lowerdir=$1,upperdir=$changes/upper,workdir=$changes/work,metacopy=on,volatile" overlay "$2"
}

# Starts this checkout's daemon, with its sockets in $work/daemon.
serve() {
    FERRICL_LOG=warn "$ferricl" serve --runtime-dir "$work/daemon" --state-dir "$work/state" "$@" &
    eventually "$ferricl" health --runtime-dir "$work/daemon"
}

# Makes a minimal Debian in $debian, the first time: make_debian [RELEASE PACKAGE,...]
debian=$target/check/debian
make_debian() {
    [[ ! -e $debian ]] || return 0
    rm -rf "$debian.part"
    mkdir -p "$target/check"
    online mmdebstrap --quiet --variant=minbase --skip=cleanup/apt/lists --include="${2:-systemd,sudo,iproute2,adduser}" \
        --dpkgopt=force-unsafe-io --aptopt="$(apt-config dump | grep -E '^Acquire::(https?::|Check-)' || echo '#')" \
        "${1:-$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)}" "$debian.part"
    mv "$debian.part" "$debian"
}

chmod 755 "$work"
ip link set lo up
mount -t tmpfs -o mode=755 tmpfs /run
for dir in /etc /var/lib /var/log /opt; do
    overlay $dir $dir
done
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
findmnt -nlR -o TARGET /sys | xargs -n 1 mount -o remount,bind,ro
