# Makes this guest fresh from the box.
set -eu

for pid in $(sh /lab/strays.sh | cut -d ' ' -f 1); do
    kill -KILL "$pid" 2>/dev/null || true
done
rm -rf /etc/netplan/* /run/netplan /run/systemd /run/udev/rules.d
rm -rf /run/NetworkManager /var/lib/NetworkManager/* /run/dbus/* /etc/security/limits.d/*
echo '* - memlock unlimited
root - memlock unlimited' > /etc/security/limits.d/rdma.conf
nft flush ruleset

# New netdevs are the surest way to lose every address, route, neighbour, sysctl and counter of the old ones.
driver=/sys/bus/virtio/drivers/virtio_net
for device in /sys/class/infiniband/*; do
    [ ! -e "$device" ] || rdma link delete "${device##*/}"
done
while read -r slot netdev device; do
    for virtio in "/sys/bus/pci/devices/$slot"/virtio*; do
        echo "${virtio##*/}" > $driver/unbind
        echo "${virtio##*/}" > $driver/bind
    done
    ethtool -s "$netdev" speed 400000 duplex full autoneg off
    rdma link add "$device" type rxe netdev "$netdev"
done < /lab/rails
# Without udev, only root could open them.
chmod 666 /dev/infiniband/*
