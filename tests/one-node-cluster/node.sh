# shellcheck shell=bash disable=SC2154 # one-node-cluster sets the variables
# What runs inside a node's namespaces.

set_up_mounts() {
    local hierarchies target type options
    hierarchies=$(findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS |
        grep '^/sys/fs/cgroup[/ ]' | sed 's/,release_agent=[^,]*//')

    # First, and with -n, because mount keeps notes in /run/mount.
    mount -n -t tmpfs -o mode=755 tmpfs /run

    # Mounted afresh, /sys shows this network namespace and this cgroup subtree.
    umount -R /sys
    mount -t sysfs sysfs /sys
    mount -o remount,bind,ro /sys
    # Otherwise a privileged device plugin would find the machine's NICs, and take hold of them.
    if [[ ${CLUSTER_MACHINE_NICS-} != 1 ]]; then
        for target in /sys/class/infiniband{,_verbs}; do
            [[ ! -d $target ]] || mount -t tmpfs -o ro,mode=755 tmpfs "$target"
        done
    fi
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    while read -r target type options; do
        mkdir -p "$target"
        mount -t "$type" -o "$options" "$type" "$target"
    done <<<"$hierarchies"

    # Only the sysctls of this network namespace stay writable.
    mount --bind /proc/sys/net /proc/sys/net
    mount --rbind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys

    # A pod with hostUsers: false may mount proc only if the node has one with nothing over it.
    mkdir -m 700 /run/whole
    mkdir /run/whole/proc
    mount -t proc proc /run/whole/proc

    mount -t tmpfs tmpfs /dev/shm
    mount --bind "$state/lib" /var/lib
    mount --bind "$state/log" /var/log
    mount --bind "$etc/hosts" /etc/hosts
    [[ ! -e /etc/resolv.conf ]] || mount --bind "$etc/resolv.conf" /etc/resolv.conf

    # The kubelet insists on these machine-wide values; it gets private files.
    local setting file
    mkdir /run/sysctl
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        file=${setting%=*}
        echo "${setting#*=}" >"/run/sysctl/${file##*/}"
        mount --bind "/run/sysctl/${file##*/}" "/proc/sys/$file"
    done

    # For mountPropagation. The link to the machine's mounts is already cut.
    mount --make-rshared /
}

set_up_network() {
    hostname "$node"
    ip link set lo up
    # A fixed MAC address; otherwise it changes as pods come and go.
    ip link add cni0 address "02:00:0a:58:0$(cut -d. -f3 <<<"$node_ip"):01" type bridge
    ip address add "$node_ip/${POD_CIDR#*/}" dev cni0
    ip link set cni0 up
    if is_first; then
        ip address add "$API_IP/32" dev lo
    else
        wait_for 30 "the link to the first node's bridge" ip link set uplink master cni0 up
        ip route add "$SERVICE_CIDR" via "$FIRST_IP"
    fi
}

# daemon PROGRAM ARG...: keeps PROGRAM running in the background.
daemon() {
    while :; do
        "$@" &
        echo $! >"/run/$1.pid"
        wait $! || echo "exit status $?"
        sleep 0.5
    done >>"/var/log/$1.log" 2>&1 &
}

# Runs at the root of the new cgroup namespace, and makes the other namespaces.
node_start() {
    # In v2 that root must be empty to hand controllers down to the pods.
    if is_cgroup_v2; then
        local root
        root=$(<"$state/cgroups")
        mkdir "$root/node"
        join_cgroups
        set_controllers + "$root"
    fi
    exec unshare --net --mount --pid --uts --ipc --mount-proc --fork --kill-child \
        "$self" --state "$cluster" --node "$node" node-init
}

# Process 1 of the node.
node_init() {
    [[ $$ == 1 ]] || usage
    set_up_mounts
    set_up_network
    local gates=--feature-gates=${CLUSTER_FEATURE_GATES:-}

    daemon containerd --config "$etc/containerd.toml"
    ! is_first || start_api_server
    wait_for 30 containerd ctr version
    import_base_images
    wait_for 120 "the API server" kubectl get --raw /readyz

    ! is_first || start_controllers
    daemon kubelet "$gates" --kubeconfig "$pki/$node.kubeconfig" --config "$etc/kubelet.yaml" \
        --node-ip "$node_ip" --root-dir "${CLUSTER_KUBELET_ROOT:-/var/lib/kubelet}" -v 2

    wait_for 120 "the node" node_is_ready
    wait_for 60 "the default service account" kubectl get serviceaccount default
    touch "$state/ready"
    wait
}

start_api_server() {
    daemon etcd --data-dir /var/lib/etcd \
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
        --listen-peer-urls http://127.0.0.1:2380
    daemon kube-apiserver "$gates" --etcd-servers http://127.0.0.1:2379 \
        --bind-address "$API_IP" --advertise-address "$API_IP" --secure-port 443 \
        --service-cluster-ip-range "$SERVICE_CIDR" --allow-privileged \
        --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
        --client-ca-file "$pki/ca.crt" \
        --tls-cert-file "$pki/server.crt" --tls-private-key-file "$pki/server.key" \
        --kubelet-client-certificate "$pki/admin.crt" --kubelet-client-key "$pki/admin.key" \
        --kubelet-preferred-address-types InternalIP \
        --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file "$pki/service-account.crt" \
        --service-account-signing-key-file "$pki/service-account.key"
}

start_controllers() {
    # The node authorizer can hear of a pod later than its kubelet, which then waits a minute.
    kubectl apply -f - <<'END'
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: read-claims}
rules: [{apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodes-read-claims}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: read-claims}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}]
END
    daemon kube-controller-manager "$gates" --kubeconfig "$KUBECONFIG" \
        --leader-elect=false --secure-port 0 --root-ca-file "$pki/ca.crt" \
        --service-account-private-key-file "$pki/service-account.key" \
        --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
    daemon kube-scheduler "$gates" --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
}

node_is_ready() {
    "${PROBE_KUBELET[@]}" &&
        [[ $(kubectl get node "$node" \
            -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}

import_base_images() {
    local root=/run/busybox applet
    mkdir -p "$root/bin"
    mkdir -m 1777 "$root/tmp"
    cp "$(command -v busybox)" "$root/bin/"
    for applet in $(busybox --list); do
        [[ -e $root/bin/$applet ]] || ln -s busybox "$root/bin/$applet"
    done
    pack localhost/pause:local "$root" sleep 2147483647 | ctr images import -
    pack localhost/busybox:local "$root" sh | ctr images import -
    rm -r "$root"
}
