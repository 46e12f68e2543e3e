#!/bin/sh
# Starts Coppice, makes a cluster of two nodes, and runs a pod on it.
set -eu
cd "$(dirname "$0")/.."

echo "Fetching Kubernetes $1, unless it is in the cache"
kubectl="$(bin/coppice fetch "$1")/kubectl"
bin/coppice up
bin/coppice apply -f deploy/examples/demo.yaml --wait --timeout 5m

export KUBECONFIG="$PWD/bin/demo.kubeconfig"
(umask 077 && bin/coppice kubeconfig demo >"$KUBECONFIG")
ln -sf "$kubectl" bin/kubectl
bin/kubectl apply -f - <<POD
apiVersion: v1
kind: Pod
metadata: {name: hello}
spec:
  containers: [{name: hello, image: "localhost/busybox:local"}]
POD
bin/kubectl wait --for condition=Ready pod/hello --timeout 2m

cat <<NEXT

Use the cluster:    bin/kubectl --kubeconfig bin/demo.kubeconfig exec -it hello -- sh
Remove everything:  bin/coppice down --purge

NEXT
bin/kubectl get nodes
echo
bin/kubectl get pods -o wide
