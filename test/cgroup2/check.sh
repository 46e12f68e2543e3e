#!/bin/bash
# Runs under boot.sh: with a cgroup v2 of its own, as systemd's Delegate=yes gives, Coppice enforces pods' limits.
set -euxo pipefail
cd "$(dirname "$0")/../.."
export PATH=$PWD/bin:$1:/usr/sbin:/usr/bin:/sbin:/bin HOME=/run COPPICE_HOME=/run/home COPPICE_CACHE=$1/../.. KUBECONFIG=/run/kubeconfig
trap 'find /run/home -name "*.log" -size +0 -not -path "*/pods/*" -exec tail -v -n 5 {} + | cut -c 1-300' ERR

unit=/sys/fs/cgroup/unit
echo '+cpu +cpuset +memory +pids +io' >/sys/fs/cgroup/cgroup.subtree_control
mkdir $unit
(echo $BASHPID >$unit/cgroup.procs && exec coppice up)
sed 's/imum: 2/imum: 1/' deploy/examples/demo.yaml | coppice apply -f - --wait --timeout 10m
coppice kubeconfig demo >"$KUBECONFIG"
kubectl apply --validate=false -f - <<POD
{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: "localhost/busybox:local", resources: {limits: {memory: 64Mi}}}]}}
POD
kubectl wait --for condition=Ready pod/p --timeout 5m
test "$(kubectl exec p -- cat /sys/fs/cgroup/memory.max)" = $((64 << 20))
ls -d $unit/coppice-*-*/kubepods

coppice delete shoot demo --yes --wait
test "$(find /sys/fs/cgroup -mindepth 1 -type d | sort | xargs)" = "$unit $unit/coppice-services"
set +x
echo 'cgroup v2' works
