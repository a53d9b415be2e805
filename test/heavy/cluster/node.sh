# Usage, in a machine of test/support/machine: node.sh DIR KUBERNETES NUMBER
# Runs containerd, kubelet and kube-proxy, with the settings in DIR. They write nothing outside it.
set -eu
dir=$1 bin=$2/bin number=$3

# kubelet insists on these values, and must not set them for the host.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mkdir -p "$dir/kubelet" "$dir/logs" /var/lib/kubelet /etc/cni/net.d
mount --bind "$dir/kubelet" /var/lib/kubelet
mount --bind "$dir/logs" /var/log
cp "$dir/pods.conflist" /etc/cni/net.d/
mount --make-rshared /
hostname "node$number"

touch "$dir/booted"
until ip link show eth0 >/dev/null 2>&1; do sleep 0.02; done
ip -batch "$dir/network"
echo 1 >/proc/sys/net/ipv4/ip_forward

containerd --config "$dir/containerd.toml" &
until [ -S "$dir/containerd.sock" ] && [ -e "$dir/../api-is-up" ]; do sleep 0.05; done
"$bin/kube-proxy" --config "$dir/kube-proxy.json" &
"$bin/kubelet" --config "$dir/kubelet.json" --kubeconfig "$dir/../kubeconfig" --node-labels stockade/workers=true \
  --node-ip "$(cat "$dir/address")" &
wait $!
