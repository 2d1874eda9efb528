# shellcheck shell=bash disable=SC2154
# A clean Debian, booted by its own systemd in namespaces, with an ordinary user who may use sudo.

system=$work/system

# It may then be added to, before `boot`.
make_system() {
    make_debian
    overlay "$debian" "$system"
    cp /etc/hosts /etc/resolv.conf "$system/etc"
    chroot "$system" useradd --create-home --shell /bin/bash user
    echo 'user ALL=(ALL) NOPASSWD: ALL' >"$system/etc/sudoers.d/user"
    chroot "$system" systemctl --quiet mask console-getty.service getty-static.service systemd-pstore.service \
        {apt-daily,apt-daily-upgrade,e2scrub_all,fstrim}.timer e2scrub_reap.service
    mount -t tmpfs -o mode=755 tmpfs "$system/dev"
    cp -a /dev/{null,zero,full,random,urandom,tty} "$system/dev"
    mkdir "$system/dev/pts"
    mount -t devpts -o newinstance,ptmxmode=666 devpts "$system/dev/pts"
    ln -s pts/ptmx "$system/dev/ptmx"
}

boot() {
    local groups=$work/cgroups
    mkdir "$groups"
    mount --bind "${FERRICL_CHECK_CGROUP%/*}" "$groups"
    mount -o remount,bind,rw "$groups"
    mkdir "$groups/${FERRICL_CHECK_CGROUP##*/}"
    # A chroot would not do: user namespaces cannot be made in one.
    # shellcheck disable=SC2016
    local start='mount -t proc proc proc; mount --bind -o ro proc/sys proc/sys; mount -t sysfs -o ro sysfs sys
        mount -t cgroup2 cgroup2 sys/fs/cgroup; pivot_root . mnt; umount -l mnt
        exec env -i container=other /lib/systemd/systemd'
    (
        echo 0 >"$groups/${FERRICL_CHECK_CGROUP##*/}/cgroup.procs"
        cd "$system" && exec unshare --mount --pid --fork --cgroup sh -ec "$start" 9<&- &>"$work/systemd.log"
    ) &
    eventually grep -q . "/proc/$!/task/$!/children"
    read -r init <"/proc/$!/task/$!/children" || true
    trap '(($? == 0)) || as_root journalctl --no-pager --lines 20' EXIT
    eventually as_root systemctl is-active multi-user.target
}

as_root() {
    nsenter --target "$init" --mount --pid env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "$@"
}

# Runs a line of shell, as if the user had logged in and typed it.
as_user() {
    as_root setpriv --reuid user --regid user --init-groups env -C /home/user HOME=/home/user USER=user \
        CLBENCH_SECONDS=0 bash --login -ec "$1"
}

# Runs one of those two on the machine's own network.
with_network() {
    online bash -c "$(declare -f as_root as_user); init=$init; \"\$@\"" bash "$@"
}
