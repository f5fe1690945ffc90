#!/bin/sh
# A stand-in for global pause, which virtio does not have. All else goes to the real ethtool.
case $1 in
-a | -A) read -r index < "/sys/class/net/$2/ifindex" || exit ;;
*) exec /usr/sbin/ethtool "$@" ;;
esac
rx=on tx=on state=/run/pause.$index
if [ "$1" = -A ]; then
    echo "rx=$4 tx=$6" > "$state"
else
    [ ! -e "$state" ] || . "$state"
    printf 'Pause parameters for %s:\nAutonegotiate:\toff\nRX:\t\t%s\nTX:\t\t%s\n\n' "$2" $rx $tx
fi
