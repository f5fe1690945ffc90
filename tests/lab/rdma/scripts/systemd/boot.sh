# Runs as process 1 at each boot, and hands over to systemd.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

ln -sfn /proc/self/fd /dev/fd
if [ ! -e /lab/installed ]; then
    for tool in mlnx_qos cma_roce_tos ethtool; do
        install "/lab/$tool.sh" "/usr/local/sbin/$tool"
    done
    echo '* - memlock unlimited' > /etc/security/limits.d/rdma.conf
    cd /etc/systemd/system
    printf '%s\n' '[Service]' 'ExecStart=' 'ExecStart=/usr/sbin/sshd -D -e' 'StandardOutput=file:/dev/console' |
        install -D -m 644 /dev/fd/0 ssh.service.d/lab.conf
    printf '%s\n' '[Service]' 'Type=oneshot' 'ExecStart=sh /lab/rails.sh' > lab-rails.service
    ln -s ../lab-rails.service multi-user.target.wants
    # The rest only saves time under emulation.
    sed -i /pam_systemd/d /etc/pam.d/common-session
    for unit in timers.target getty.target e2scrub_reap.service systemd-logind.service ldconfig.service \
        systemd-journal-catalog-update.service systemd-sysusers.service rdma-ndd.service; do
        ln -s /dev/null $unit
    done
    : > /etc/rdma/modules/rdma.conf
    touch /lab/installed
fi

modprobe -a virtio_rng virtio_net
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
ip route add default via 10.0.2.2
exec /lib/systemd/systemd
