#!/bin/sh
# Runs its arguments on the head of a Ray cluster whose two workers each have their own address.
# Start it in new network and process namespaces: nothing leaves them, and all ends with it.
set -eu
ip link set lo up
ip link add lan type bridge
ip address add 10.77.0.1/24 dev lan
ip link set lan up
start="ray start --object-store-memory=200000000 --num-gpus=0 --disable-usage-stats"
$start --head --num-cpus=0 --node-ip-address=10.77.0.1 --include-dashboard=false >head.log 2>&1

for host in 2 3; do
    unshare --net sleep 3600 &
    holder=$!
    while [ "$(readlink "/proc/$holder/ns/net")" = "$(readlink /proc/self/ns/net)" ]; do
        sleep 0.1
    done
    ip link add "port$host" type veth peer name eth0 netns "$holder"
    ip link set "port$host" master lan up
    FSCIL_CACHE="$PWD/cache-$host" nsenter --target "$holder" --net sh -ec "
        ip link set lo up
        ip address add 10.77.0.$host/24 dev eth0
        ip link set eth0 up
        $start --address=10.77.0.1:6379 --num-cpus=1 --node-ip-address=10.77.0.$host
    " >"host-$host.log" 2>&1
done
"$@" --address 10.77.0.1:6379
