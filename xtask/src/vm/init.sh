#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process. Its root is the host's, read-only, under a layer in memory.
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do
    insmod "$module"
done

share() {
    mkdir -p "$2"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}
share host /host ro,cache=loose
mkdir /layer /guest
mount -t tmpfs none /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work none /guest

cd /guest
mount -t proc none proc
mount -t sysfs none sys
mount -t cgroup2 none sys/fs/cgroup
mount -t devtmpfs none dev
mkdir dev/pts dev/shm
mount -t devpts none dev/pts
mount -t tmpfs none dev/shm
mount -t tmpfs -o mode=755 none run
ln -s /proc/self/fd dev/fd
for stream in 0:stdin 1:stdout 2:stderr; do
    ln -s "/proc/self/fd/${stream%:*}" "dev/${stream#*:}"
done
share exchange run/exchange cache=none
cp /bin/busybox run/busybox
ip link set lo up

# A plain chroot would do, but the kernel refuses user namespaces inside one.
[ ! -e run/exchange/init ] || exec switch_root /guest /bin/sh /run/exchange/init
exec switch_root /guest /bin/sh -c \
    'sh /run/exchange/script </dev/null; echo $? >/run/exchange/status; /run/busybox poweroff -f'
