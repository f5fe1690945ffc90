#!/bin/sh
# A stand-in, for `-d DEVICE -p PORT [-t TOS]`. What it reads and sets is the kernel's own value, in configfs.
mkdir "/sys/kernel/config/rdma_cm/$2" || exit
file=/sys/kernel/config/rdma_cm/$2/ports/$4/default_roce_tos
[ $# = 4 ] || echo "$6" > "$file"
cat "$file"
rmdir "/sys/kernel/config/rdma_cm/$2"
