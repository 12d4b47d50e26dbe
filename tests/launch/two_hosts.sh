#!/bin/bash
# two_hosts.sh PYTHON COMMAND...: runs COMMAND on the head of a Ray cluster that `ray start` made, then prints how
# many bytes the head sent to the other host. Run it in fresh user, network, mount and process namespaces.
set -euo pipefail
python=$1
shift
export HOME=$(mktemp -d /tmp/two-hosts-XXXXXX)
trap 'rm -rf $HOME' EXIT
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=made-up RAY_TMPDIR=$HOME/head
# These keep Ray from trying any address but its own.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
echo '{}' >"$HOME/ray_bootstrap_config.yaml"

become_host() { # NAME ADDRESS RAY_START_OPTIONS...
    hostname "$1"
    mount -t tmpfs shm /dev/shm
    mount -t sysfs sys /sys # where UCX looks for interfaces
    ip link set lo up
    ip address add "$2/24" dev "$1"
    ip link set "$1" up
    "$python" -c '
import sys
from ray._private import ray_constants, services
from ray.scripts import scripts
ip = sys.argv.pop(1)
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda address=None: ip
scripts.main()' "$2" start --node-ip-address "$2" --num-cpus 2 --num-gpus 0 --object-store-memory 100000000 "${@:3}" \
        >"$HOME/$1.log" 2>&1 || { cat "$HOME/$1.log" >&2; exit 1; }
}
export python
export -f become_host

unshare --net --uts --mount --ipc sleep infinity &
other=$!
while [ "$(readlink /proc/$other/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
ip link add name one type veth peer name two netns $other
become_host one 10.9.9.1 --head --include-dashboard false
RAY_TMPDIR=$HOME/other nsenter -t $other --net --uts --mount --ipc \
    bash -ec 'become_host two 10.9.9.2 --address 10.9.9.1:6379 --temp-dir $RAY_TMPDIR'
"$@"
awk '$1 == "one:" { print $10 }' /proc/net/dev
