#!/bin/sh
# A stand-in. It forgets its settings with the interface, as the driver does, and has only the default DSCP map.
read -r index < "/sys/class/net/$2/ifindex" || exit
trust=pcp pfc=0,0,0,0,0,0,0,0 state=/run/qos.$index
[ ! -e "$state" ] || . "$state"
case ${3-} in
--trust) trust=$4 ;;
--pfc) pfc=$4 ;;
?*) exit 2 ;;
esac
[ $# = 2 ] || echo "trust=$trust pfc=$pfc" > "$state"

printf 'DCBX mode: OS controlled\nPriority trust state: %s\n' "$trust"
if [ "$trust" = dscp ]; then
    echo 'dscp2prio mapping:'
    for priority in 0 1 2 3 4 5 6 7; do
        printf '\tprio:%d dscp:' $priority
        for low in 7 6 5 4 3 2 1 0; do printf '%02d,' $((8 * priority + low)); done
        echo
    done
fi
printf 'PFC configuration:\n\tpriority    0   1   2   3   4   5   6   7\n\tenabled     '
IFS=,
printf '%s   ' $pfc
echo
