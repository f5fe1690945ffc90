# Runs as process 1, in place of systemd, which is slow under emulation.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

mkdir -p /dev/pts /dev/shm /run/sshd /run/dbus
mountpoint -q /dev/pts || mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
ln -sfn /proc/self/fd /dev/fd
hostname -F /etc/hostname
modprobe -a virtio_rng virtio_net crc32_generic rdma_rxe rdma_ucm nf_tables

ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
ip route add default via 10.0.2.2

sh /lab/reset.sh
# sshd reaps orphans, as process 1 must.
exec /usr/sbin/sshd -D -e
