# shellcheck shell=bash disable=SC2154
# A Kubernetes cluster of one node, from its real parts. It has no DNS, and its pods have no control groups.

cluster=$work/cluster node=192.0.2.1
export PATH=$PATH:$target/kubernetes/bin KUBECONFIG=$cluster/kubeconfig KUBECACHEDIR=$cluster/cache

background() {
    "$@" &>>"$cluster/$1.log" 9<&- &
}

start_control_plane() {
    hostname node
    ip link add cable type veth peer name wall
    ip address add $node/24 dev cable
    ip link set cable up
    ip link set wall up
    ip route add default dev cable

    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$cluster/tokens.csv"
    openssl genrsa -out "$cluster/accounts.key" 2048
    background etcd --data-dir "$cluster/etcd"
    background kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$cluster" --advertise-address $node \
        --token-auth-file "$cluster/tokens.csv" --service-cluster-ip-range 10.96.0.0/24 \
        --service-account-{signing-,}key-file="$cluster/accounts.key" --service-account-issuer https://node \
        --kubelet-preferred-address-types InternalIP --watch-cache=false
    {
        kubectl config set-cluster check --server https://127.0.0.1:6443 --insecure-skip-tls-verify
        kubectl config set-credentials admin --token "$token"
        kubectl config set-context check --cluster check --user admin
        kubectl config use-context check
    } >/dev/null
    eventually kubectl get --raw /readyz
    local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
    background kube-scheduler "${common[@]}"
    background kube-controller-manager "${common[@]}" --root-ca-file "$cluster/apiserver.crt" \
        --controllers daemonset,endpointslice,garbagecollector,nodelifecycle,root-ca-cert-publisher,serviceaccount
}

start_containerd() {
    mkdir -p "$cluster/cni" "$cluster/pause"
    cat >"$cluster/cni/pods.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}
JSON
    cat >"$cluster/containerd.toml" <<TOML
version = 2
root = "$cluster/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$cluster/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "$work/bin/runc" }
TOML
    background containerd --config "$cluster/containerd.toml"
    eventually ctr --connect-timeout 1s version
    tar -c -C /usr/bin catatonit | podman import --quiet --change 'ENTRYPOINT ["/catatonit", "-P"]' - localhost/pause
    TMPDIR=$cluster podman save --multi-image-archive localhost/{pause,plain,ferricl-client,ferricl-daemon} |
        ctr --namespace k8s.io images import -
}

start_kubelet() {
    cat >"$cluster/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: 1Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
YAML
    background kubelet --kubeconfig "$KUBECONFIG" --config "$cluster/kubelet.yaml" --node-ip $node
    # shellcheck disable=SC2034
    kubelet=$!
}

start_cluster() {
    mkdir -p "$cluster" /var/lib/kubelet
    mount -t tmpfs -o size=4G tmpfs "$cluster"
    mount -t tmpfs tmpfs /var/lib/kubelet
    # The kubelet insists on these settings. It is shown plain files, so that the kernel's stay as they are.
    local setting
    for setting in kernel/{panic=10,panic_on_oops=1,keys/root_maxkeys=1000000,keys/root_maxbytes=25000000} \
        vm/{overcommit_memory=1,panic_on_oom=0}; do
        echo "${setting#*=}" >"$cluster/${setting##*/}"
        mount --bind "$cluster/${setting##*/}" "/proc/sys/${setting%=*}"
    done
    start_containerd
    start_control_plane
    start_kubelet
    background kube-proxy --kubeconfig "$KUBECONFIG" --conntrack-max-per-core 0 --oom-score-adj 0 --masquerade-all \
        --conntrack-tcp-timeout-{established,close-wait}=0
    eventually kubectl wait --for condition=Ready node/node
    eventually kubectl get serviceaccount default
}
