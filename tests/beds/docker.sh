#!/usr/bin/env bash
# Debian's Docker engine and a registry with a password, in private mount, network, pid and cgroup namespaces.
# They have no route out, and are reached by the socket alone. The packages are unpacked, and not installed.
. "$(dirname "$0")/lib.sh"
registry=127.0.0.1:5000
password=bed-password-5f3a9c
hash='$2b$04$dUl8pxjo9RiOM3tDBMYeQu.TNLPuXTceTQ.9CW/tP4Ec9YpftMawu' # bcrypt

do_install() {
  apt_install containerd runc python3
  rm -rf "$opt"
  mkdir -p "$opt"
  cd "$opt"
  local fetch=(apt-get -qq -oAPT::Sandbox::User=root download docker.io docker-registry)
  "${fetch[@]}" || { apt-get update -qq && "${fetch[@]}"; }
  for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
  /usr/bin/python3 "${self%/*}/mkimage.py" bare localhost/bare:1 bare.tar
}

driver() {
  if grep -qw overlay /proc/filesystems && [[ $(stat -fc %T "$run") != overlayfs ]]; then echo overlay2; else echo vfs; fi
}

write_config() {
  echo "ada:$hash" >htpasswd
  cat >registry.yaml <<END
version: 0.1
storage: {filesystem: {rootdirectory: "$run/registry"}}
http: {addr: "$registry"}
auth: {htpasswd: {realm: bed, path: "$run/htpasswd"}}
END
  cat >daemon.json <<END
{"hosts": ["unix://$run/docker.sock"], "data-root": "$run/data", "storage-driver": "$(driver)", "group": "root",
 "bridge": "none", "iptables": false, "ip-forward": false, "ip-masq": false, "userland-proxy": false,
 "deprecated-key-path": "$run/key.json"}
END
}

# Pid 1 of the bed. What the machine mounts later is seen here, where its mounts are shared, and never the reverse.
do_inside() {
  ((BASHPID == 1)) || die "'inside' is only for 'up' to call"
  mount -t sysfs sysfs /sys
  mount -t cgroup2 none /sys/fs/cgroup
  for dir in /run /var/lib /opt; do [[ $run/ == $dir/* ]] || mount -t tmpfs none $dir; done
  # The engine would raise these machine-wide settings, so it is given copies.
  for key in kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$key" >"/run/${key##*/}"
    mount --bind "/run/${key##*/}" "/proc/sys/$key"
  done
  mount --make-rshared /
  ip link set lo up
  "$opt/usr/bin/docker-registry" serve registry.yaml >registry.log 2>&1 &
  PATH=$opt/usr/sbin:$PATH env --default-signal dockerd --config-file daemon.json >dockerd.log 2>&1 &
  wait $!
}

client() { "$opt/usr/bin/docker" --config "$run/client" -H "unix://$run/docker.sock" "$@"; }

do_up() {
  need containerd runc
  [[ -f $opt/bare.tar ]] || die "no engine; run '$bed.sh install'"
  local v2 cgroup
  v2=$(findmnt -nft cgroup2 -o TARGET) || die "the kernel refuses: no cgroup v2 hierarchy is mounted"
  unshare --net --cgroup true || die "the kernel refuses: needs network and cgroup namespaces"
  cgroup=$v2$(sed -n 's/^0:://p' /proc/self/cgroup)/skyless-docker-$$
  mkdir "$cgroup" || die "the kernel refuses: $v2 is not writable"
  echo "$cgroup" >cgroup

  write_config
  # shellcheck disable=SC2016
  start engine sh -ec 'echo $$ >"$0/cgroup.procs"; exec "$@"' "$cgroup" \
    unshare --uts --ipc --net --cgroup --propagation slave --mount-proc --pid --kill-child "$self" inside
  wait_for 60 "the engine" client version
  client load -qi "$opt/bare.tar"
  write_env "DOCKER_HOST=unix://$run/docker.sock" "TESTBED_REGISTRY=$registry" "TESTBED_REGISTRY_PASSWORD=$password"
}

do_check() { expect "a container's output" "$(client run --rm --network host localhost/bare:1 echo hello)" hello; }

do_down() {
  stop engine
  [[ -f $run/cgroup ]] || return 0
  if [[ -d $(<"$run/cgroup") ]]; then
    wait_for 20 "the engine's cgroup to empty" find "$(<"$run/cgroup")" -type d -delete
  fi
  rm "$run/cgroup"
}

main "$@"
