# Starts NetworkManager and returns once it is asking for a DHCP lease on every rail.
set -eu

dbus-daemon --system --fork
# With /sys read-only it does not wait for udev, which does not run here, to announce the ports.
unshare --mount sh -c 'mount -o remount,bind,ro /sys && exec NetworkManager' < /dev/null > /dev/null 2>&1
while read -r _ netdev _; do
    until nmcli -t -f DEVICE,STATE device status 2> /dev/null | grep -q "^$netdev:connecting (getting IP"; do
        sleep 0.2
    done
done < /lab/rails
