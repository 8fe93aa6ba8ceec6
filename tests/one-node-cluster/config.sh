# shellcheck shell=bash disable=SC2154 # one-node-cluster sets the variables
# The keys and configuration files of the cluster's daemons.

# make_cert NAME SUBJECT [OPENSSL_REQ_OPTION...]
make_cert() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 \
        -keyout "$pki/$1.key" -out "$pki/$1.crt" -subj "$2" "${@:3}" 2>>"$state/log/openssl.log"
}

make_pki() {
    [[ ! -e $pki/service-account.crt ]] || return 0
    local signed=(-CA "$pki/ca.crt" -CAkey "$pki/ca.key" -addext basicConstraints=CA:FALSE)
    make_cert ca /CN=one-node-cluster
    make_cert server /CN=kube-apiserver "${signed[@]}" \
        -addext "subjectAltName=IP:$API_IP,DNS:kubernetes.default.svc"
    make_cert admin /O=system:masters/CN=admin "${signed[@]}"
    make_cert one-node /O=system:nodes/CN=system:node:one-node "${signed[@]}"
    make_cert second-node /O=system:nodes/CN=system:node:second-node "${signed[@]}"
    make_cert service-account /CN=service-account
}

write_kubeconfig() {
    cat >"$pki/$1.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: default
contexts: [{name: default, context: {cluster: default, user: default}}]
clusters: [{name: default, cluster: {server: "https://$API_IP", certificate-authority: ca.crt}}]
users: [{name: default, user: {client-certificate: $1.crt, client-key: $1.key}}]
END
}

write_containerd_config() {
    local cdi=true
    [[ ${CLUSTER_CDI-} != 0 ]] || cdi=false
    cat >"$etc/containerd.toml" <<END
version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt",      # would create /opt/containerd
  "io.containerd.snapshotter.v1.aufs",  # would run modprobe
]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:local"
  restrict_oom_score_adj = true
  disable_apparmor = true
  enable_cdi = $cdi
  cdi_spec_dirs = ["/run/cdi"]  # /var/run/cdi; not /etc/cdi, which is the machine's
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$cni_bin"
  conf_dir = "$etc/cni"
[plugins."io.containerd.nri.v1.nri"]
  disable = true  # would start the machine's plugins
END
}

write_config() {
    ! is_first || write_kubeconfig admin
    write_kubeconfig "$node"
    write_containerd_config
    echo "127.0.0.1 localhost"$'\n'"$node_ip $node" >"$etc/hosts"
    : >"$etc/resolv.conf"

    cat >"$etc/cni/bridge.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0",
  "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": "$POD_CIDR",
           "rangeStart": "${node_ip%.*}.2", "rangeEnd": "${node_ip%.*}.254",
           "gateway": "$node_ip", "routes": [{"dst": "$SERVICE_CIDR", "gw": "$FIRST_IP"}]}}]}
END

    cat >"$etc/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $node_ip
authentication: {x509: {clientCAFile: "$pki/ca.crt"}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: $(</proc/self/oom_score_adj)
maxOpenFiles: $(ulimit -Hn)
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volume-plugins
# A test that kills a container again and again need not wait minutes for the next.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 2s}
# A collected image could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
# Report changes of capacity after one second, not ten. This is also the time
# limit of the kubelet's heartbeats.
nodeStatusUpdateFrequency: $((wait_factor < 10 ? wait_factor : 10))s
nodeStatusReportFrequency: 1m
END
}
