# shellcheck shell=bash disable=SC2154
# podman with a store of its own, and the images. Its containers have no control groups, which are read-only here.

mkdir -p "$work/bin"
# Only crun knows podman's flag for that. Told that it is rootless, runc does without them.
cat >"$work/bin/runc" <<SCRIPT
#!/bin/bash
words=()
while ((\$#)); do
    if [[ \$1 == --cgroup-manager ]]; then shift; else words+=("\$1"); fi
    shift
done
exec $(command -v runc) --rootless=true "\${words[@]}"
SCRIPT
chmod +x "$work/bin/runc"

export CONTAINERS_CONF=$work/containers.conf CONTAINERS_STORAGE_CONF=$work/storage.conf BUILDAH_ISOLATION=chroot
cat >"$CONTAINERS_CONF" <<CONF
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
pids_limit = 0
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "runc"
runtime_supports_nocgroups = ["runc"]
# As podman 4.3 spells it.
runtime_supports_nocgroup = ["runc"]
[engine.runtimes]
runc = ["$work/bin/runc"]
CONF
cat >"$CONTAINERS_STORAGE_CONF" <<CONF
[storage]
driver = "overlay"
graphroot = "$target/check/images"
runroot = "/run/containers"
CONF

# The base is the minimal Debian, so no registry is needed. The third image knows nothing of ferricl.
build_images() {
    make_debian
    podman rm --all --force --volumes >/dev/null
    local stamp=$target/check/images/built
    [[ ! -e $stamp || -n $(find "$target/deb" deploy/container/Containerfile.* -newer "$stamp") ]] || return 0
    podman image exists localhost/debian || tar -c -C "$debian" . | podman import --quiet - localhost/debian
    online make --no-print-directory --assume-old=deb images BASE=localhost/debian ENGINE=podman >"$work/images.log" 2>&1 ||
        die "$(<"$work/images.log")"
    mkdir "$work/plain"
    cp "$target/clbench" "$work/plain"
    cat >"$work/plain/Containerfile" <<FILE
FROM localhost/debian
RUN apt-get update && apt-get install --yes --no-install-recommends clinfo ocl-icd-libopencl1
COPY clbench /usr/local/bin/
ENV CLBENCH_SECONDS=0
FILE
    online podman build --quiet --tag localhost/plain "$work/plain"
    podman image prune --force >/dev/null
    touch "$stamp"
}
