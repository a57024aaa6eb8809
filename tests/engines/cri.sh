#!/bin/sh
# A pod of two containers, through containerd's CRI, with the handler that a RuntimeClass would name.
# shellcheck source=tests/engines/common.sh disable=SC2016
. tests/engines/common.sh

mkdir /run/cni.d
echo '{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods0",
       "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.77.0.0/24"}}]}' >/run/cni.d/pods.conflist
start_containerd <<END
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$image"
  restrict_oom_score_adj = true
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "/run/cni.d" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.paracell]
  runtime_type = "io.containerd.runc.v2"
  pod_annotations = ["paracell.*"]
  options = { BinaryName = "$runtime" }
END
ctr -n k8s.io images import /opt/image.tar >/dev/null

# call METHOD REQUEST-TYPE REPLY-TYPE REQUEST: one gRPC call. It prints the reply's known values.
call() {
    printf '%s' "$4" | protoc -I "$here" --encode="$2" cri.proto >request || return
    { printf '00%08x' "$(wc -c <request)" | busybox xxd -r -p && cat request; } |
        curl -sS --noproxy '*' --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock \
            -H 'content-type: application/grpc' -D headers -o reply --data-binary @- \
            "http://localhost/runtime.v1.RuntimeService/$1"
    grep -q '^grpc-status: 0' headers || { grep '^grpc-message' headers && return 1; }
    tail -c +6 reply | protoc -I "$here" --decode="$3" cri.proto |
        sed -n 's/\\n/ /g; s/ "$/"/; s/^ *[a-z]*: "\{0,1\}\([^"]*\)"\{0,1\}$/\1/p'
}

pod='name { name: "pod" uid: "1" namespace: "tests" } hostname: "pod" log_directory: "/var/log"
     linux { cgroup_parent: "/pods" security { namespaces { pid: 1 } } }'
container() {
    id=$(call CreateContainer Create Id "pod_id: '$pod_id' pod { $pod } container {
        name { name: '$1' } image { name: '$image' } command: ['sh', '-c', '$2'] log_path: '$1.log'
        linux { resources { cpu_shares: 2 memory: 134217728 } security { namespaces { pid: 1 } } } }")
    echo "$id" >"$1"
    call StartContainer Id Id "id: '$id'"
}
inside() { call ExecSync Exec Output "id: '$(cat "$1")' command: ['sh', '-c', '$2']"; }

pod_id=$(eventually call RunPodSandbox RunPod Id "pod { $pod } handler: 'paracell'") || { echo "$pod_id" && exit 1; }
check "the server starts" "" container server 'echo served >/tmp/index.html; httpd -h /tmp -p 80; httpd -f -h /tmp -p 127.0.0.1:81'
check "the client starts" "" container client 'until wget -qO- http://localhost:81; do sleep 0.1; done; sleep 1000'
check "they talk over localhost" "" eventually has 'stdout F served' cat /var/log/client.log
check "the runtime" "$kernel" inside client "$which_kernel"
check "the pod's name" "pod" inside client hostname
address=$(call PodSandboxStatus Id PodStatus "id: '$pod_id'")
check "the pod's address" "1" inside server "ip address | grep -c $address/24"
check "  serves the node" "served" curl -sS --noproxy '*' "http://$address"
check "  but not what is bound to loopback" "status 7" curl -s --noproxy '*' "http://$address:81"
check "a status" "6" inside client 'exit 6'
check "the pod stops" "" call StopPodSandbox Id Id "id: '$pod_id'"
check "and is removed" "" call RemovePodSandbox Id Id "id: '$pod_id'"
finish
