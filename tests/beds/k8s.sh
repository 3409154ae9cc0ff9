#!/usr/bin/env bash
# A Kubernetes control plane: etcd, apiserver, scheduler and controller-manager.
. "$(dirname "$0")/lib.sh"
port=${TESTBED_K8S_PORT:-26443} # and the next two
PATH=$opt/bin:$PATH

do_install() {
  apt_install openssl
  [[ -x $opt/bin/kube-apiserver ]] || conda_install kubernetes-server=1.34 kubernetes-client=1.34 etcd
}

do_up() {
  need etcd kube-apiserver kubectl
  port_free "$port" $((port + 1)) $((port + 2))
  local etcd=http://127.0.0.1:$((port + 1)) peer=http://127.0.0.1:$((port + 2)) token
  # One self-signed certificate serves as the CA and as both ends of apiserver-to-kubelet TLS.
  openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=testbed \
    -addext subjectAltName=IP:127.0.0.1,DNS:localhost -keyout tls.key -out tls.crt 2>/dev/null
  openssl genrsa -out accounts.key 2048 2>/dev/null
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: testbed
contexts: [{name: testbed, context: {cluster: testbed, user: admin}}]
users: [{name: admin, user: {token: "$token"}}]
clusters:
- name: testbed
  cluster:
    server: https://127.0.0.1:$port
    certificate-authority-data: $(base64 -w0 tls.crt)
END
  chmod 600 kubeconfig
  export KUBECONFIG=$run/kubeconfig KUBECACHEDIR=$run/cache

  start etcd etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls="$etcd" --advertise-client-urls="$etcd" \
    --listen-peer-urls="$peer" --initial-advertise-peer-urls="$peer" --initial-cluster="default=$peer"
  # The watch cache needs progress notifications that etcd 3.4.16 lacks.
  start apiserver kube-apiserver --etcd-servers="$etcd" --watch-cache=false \
    --bind-address=127.0.0.1 --secure-port="$port" \
    --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
    --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
    --token-auth-file=tokens.csv --authorization-mode=RBAC \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --service-account-issuer="https://127.0.0.1:$port" --service-cluster-ip-range=10.96.0.0/16 \
    --kubelet-client-certificate=tls.crt --kubelet-client-key=tls.key \
    --kubelet-preferred-address-types=Hostname --disable-admission-plugins=TaintNodesByCondition
  wait_for 90 "the apiserver" kubectl get --raw /readyz
  start scheduler kube-scheduler --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false
  # With no lifecycle controller, Node objects that have no kubelet stay schedulable.
  start controllers kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false \
    --controllers=serviceaccount-controller,serviceaccount-token-controller,resourcequota-controller,root-ca-certificate-publisher-controller,persistentvolume-binder-controller,persistentvolumeclaim-protection-controller,persistentvolume-protection-controller \
    --service-account-private-key-file=accounts.key --root-ca-file=tls.crt
  wait_for 60 "the controllers" kubectl get serviceaccount default
  write_env "KUBECONFIG=$KUBECONFIG" "KUBECACHEDIR=$KUBECACHEDIR" "TESTBED_K8S_PORT=$port"
  printf 'export PATH=%q:"%s"\n' "$opt/bin" "\$PATH" >>"$run/env"
}

do_down() { stop controllers scheduler apiserver etcd; }

main "$@"
