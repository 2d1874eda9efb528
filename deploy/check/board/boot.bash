# shellcheck shell=bash disable=SC2154
# Makes and boots a board with three Cortex-R5 cores: Debian's arm64 kernel, systemd and udev, and ferricl's packages.

parts=deploy/check/board
unpacked=$target/check/coprocessor
root=$work/root
# /run is the check's own, and in memory.
ram=/run/board-memory

# Unpacks the release of Debian's kernel that the modules in $MODULES are for, and builds the stand-ins beside them.
make_kernel() {
    mkdir "$work/modules"
    cp "${MODULES-}"/{virtio_rpmsg_bus,rpmsg_ns,rpmsg_char,uio_pdrv_genirq}.ko "$parts"/{Kbuild,stand_in_*.c} "$work/modules" ||
        die "MODULES must be a directory of the modules that Debian's kernel lacks: see docs/coprocessors.md"
    release=$(grep -aoP 'vermagic=\K\S+' "$work/modules/rpmsg_char.ko")
    kernel=$unpacked/$release
    online scripts/unpack-packages arm64 "$kernel" "linux-image-$release" "linux-headers-${release%-arm64}"-{arm64,common}
    online scripts/unpack-packages "$(dpkg --print-architecture)" "$kernel" "linux-kbuild-${release%.*}"
    local headers=$kernel/usr/src/linux-headers-$release
    make --silent -C "${headers%-arm64}-common" O="$headers" M="$work/modules" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu- modules
}

make_root() {
    online scripts/unpack-packages --with-dependencies arm64 "$unpacked/system" busybox-static coreutils kmod systemd udev
    mkdir -p "$root"/{dev,proc,run,sys,tmp,usr/{bin,lib/firmware,sbin},var/lib} "$root/usr/lib/modules/$release"
    ln -s usr/{bin,lib,sbin} "$root"
    for tree in "$target/cross/arm64" "$unpacked/system"; do
        (cd "$tree" && tar -c --ignore-failed-read --exclude={modules,gconv,perl*} {,usr/}{bin,lib,sbin} 2>/dev/null) |
            tar -x --keep-directory-symlink -C "$root"
    done
    for package in "$target"/deb/*_arm64.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
    done
    find "$kernel/lib/modules/$release" "$work/modules" -regextype egrep \
        -regex '.*/(virtio.*|.*failover|rpmsg_.*|stand_in_.*|uio|uio_pdrv_genirq)\.ko' -exec cp -t "$root/lib/modules/$release" {} +
    cp "$parts/init" "$root"
    mkdir -p "$root/etc"
    # Without one, systemd takes its slow path for a first boot.
    printf "%032d\n" 1 >"$root/etc/machine-id"

    # As the manual says, with the files that the packages have installed.
    local samples=$root/usr/share/ferricl/board
    mkdir -p "$root"/etc/{modprobe.d,systemd/system/ferricl.service.d,udev/rules.d}
    sed 's/78400000.r5f/bf000000.r5f|bf200000.r5f/' "$samples/70-ferricl-cores.rules" >"$root/etc/udev/rules.d/70-ferricl-cores.rules"
    cp "$samples/cores.conf" "$root/etc/systemd/system/ferricl.service.d"
    cp "$samples/uio.conf" "$root/etc/modprobe.d"
    ln -s /var/lib/ferricl/firmware "$root/lib/firmware/ferricl"
    cp "$parts"/*.toml "$root/etc/ferricl"
}

boot_board() {
    local machine=(-cpu cortex-a72 -smp "${BOARD_CORES:-2}" -m 2G -nographic -no-reboot -machine 'virt,memory-backend=ram'
        -object "memory-backend-file,id=ram,size=2G,share=on,mem-path=$ram"
        -netdev "user,id=cable$(printf ',hostfwd=tcp:127.0.0.1:%s-:%s' 7000{,} 7070{,} 7071{,})"
        -device 'virtio-net-pci,netdev=cable,romfile=')
    qemu-system-aarch64 "${machine[@]}" -machine dumpdtb="$work/virt.dtb" 2>/dev/null
    dtc -q -O dts "$work/virt.dtb" | cat - "$parts/board.dtsi" | dtc -q -o "$work/board.dtb"
    (cd "$root" && find . | cpio --quiet --create --format newc) >"$work/disk"
    clang-22 --target=armv7r-none-eabi -marm -O1 -nostdlib -fuse-ld=lld "$parts/reset.c" -o "$work/reset"

    "$parts/power" "$ram" "$work/reset" "$parts"/{two-cores,one-core}.toml &
    # shellcheck disable=SC2034
    power=$!
    qemu-system-aarch64 "${machine[@]}" -dtb "$work/board.dtb" -kernel "$kernel/boot/vmlinuz-$release" \
        -initrd "$work/disk" </dev/null >"$work/console" \
        -append 'quiet panic=-1 nokaslr mitigations=off net.ifnames=0 systemd.default_timeout_start_sec=600' &
    trap '(($? == 0)) || { tail -n 30 "$work/console"; on_board journalctl --no-pager --lines 30; }' EXIT
    eventually on_board systemctl is-active ferricl
}

# Runs a line of shell as the board's root.
on_board() {
    local output
    output=$({ printf '(%s) </dev/null 2>&1; echo "=$?"; exit\n' "$*" >&3 && cat <&3; } 3<>/dev/tcp/127.0.0.1/7000)
    printf '%s' "${output%=*}"
    [[ $output == *=0 ]]
}
