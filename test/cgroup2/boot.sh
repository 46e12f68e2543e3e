#!/bin/bash
# Boots Debian's kernel in an emulator with no network, on this machine's files, and runs check.sh there.
# Usage: boot.sh KUBERNETES_DIR
set -euo pipefail
project=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

apt-get -qq download "$(apt-cache depends linux-image-amd64 | awk '/Depends/ {print $2; exit}')" 2>/dev/null
dpkg-deb -x ./*.deb kernel
release=$(ls kernel/lib/modules)
mkdir -p initramfs/{bin,sbin,host,lib/modules/"$release"/kernel/drivers}
cp "$(command -v busybox)" initramfs/bin/
ln -s ../bin/busybox initramfs/sbin/modprobe
(cd "kernel/lib/modules/$release" && cp -r --parents kernel/{net,lib,crypto,fs/{9p,netfs,fscache,overlayfs},drivers/{virtio,net/{veth,tun}.ko}} "$work/initramfs/lib/modules/$release")
busybox depmod -b initramfs "$release"

cat >initramfs/init <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in virtio_pci 9pnet_virtio 9p br_netfilter tun overlay crc32c_generic; do modprobe \$module; done
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
cd /host
mount -t proc proc proc; mount -t sysfs sysfs sys; mount -t cgroup2 cgroup2 sys/fs/cgroup; mount -t devtmpfs dev dev; mount -t tmpfs run run
ln -s /proc/self/fd dev/fd
ip link set lo up
# A machine cannot change its root from inside a chroot.
mount --move . /
chroot . "$project/test/cgroup2/check.sh" "$1"
poweroff -f
INIT
chmod +x initramfs/init
(cd initramfs && find . | cpio --quiet -o -H newc) >initramfs.cpio

timeout 1200 qemu-system-x86_64 -accel tcg,thread=multi -smp 2 -m 6G -nographic -nic none -no-reboot \
	-kernel kernel/boot/vmlinuz-* -initrd initramfs.cpio -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
	-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee console
grep -q 'cgroup v2 works' console
