# Makes the RDMA devices, and their modules, come well after the interfaces.
set -eu

sleep 5
modprobe -a crc32_generic rdma_rxe
while read -r _ netdev device; do
    [ -e "/sys/class/net/$netdev" ] && [ ! -e "/sys/class/infiniband/$device" ] || continue
    ethtool -s "$netdev" speed 400000 duplex full autoneg off
    rdma link add "$device" type rxe netdev "$netdev"
done < /lab/rails
modprobe rdma_ucm
