# shellcheck shell=bash disable=SC2154 # one-node-cluster sets the variables
# The cluster's own cgroup subtree, on cgroup v1 or v2.

is_cgroup_v2() {
    [[ -e /sys/fs/cgroup/cgroup.controllers ]]
}

# has_controllers FILE: does FILE list the controllers that the kubelet needs?
has_controllers() {
    grep -qw cpu "$1" && grep -qw memory "$1" && grep -qw pids "$1"
}

# set_controllers +|- DIR: gives DIR's controllers to its children, or takes them back.
set_controllers() {
    sed -E "s/[^ ]+/$1&/g" "$2/cgroup.controllers" >"$2/cgroup.subtree_control"
}

# Makes sure that the new v2 cgroup DIR has controllers. Only the root
# cgroup can both hold processes and hand controllers down. Any other has to be
# this script's alone, and the script steps aside into DIR.up.
delegate_to() {
    local parent=${1%/*} members advice="Run: systemd-run --scope -p Delegate=yes $invocation"
    ! has_controllers "$parent/cgroup.subtree_control" || return 0
    mapfile -t members <"$parent/cgroup.procs"
    if [[ ${members[*]} != "$$" ]] || ! grep -qx 'nr_descendants 1' "$parent/cgroup.stat"; then
        die "cgroup $parent cannot delegate controllers: it is not this script's alone. $advice"
    fi
    has_controllers "$parent/cgroup.controllers" ||
        die "cgroup $parent lacks the cpu, memory or pids controller. $advice"
    mkdir "$1.up"
    echo $$ >"$1.up/cgroup.procs"
    set_controllers + "$parent"
}

undo_delegate_to() {
    [[ -d $1.up ]] || return 0
    set_controllers - "${1%/*}"
    # This script is still in there if "up" has failed.
    ! grep -qx $$ "$1.up/cgroup.procs" || echo $$ >"${1%/*}/cgroup.procs"
    rmdir "$1.up"
}

# Makes one cgroup in each hierarchy, below the caller's own so that the
# caller's limits still apply, and lists them in $state/cgroups.
make_cgroups() {
    local name memberships controllers path mount dir
    memberships=$(</proc/self/cgroup)
    name=one-node-cluster-$(cksum <<<"$state" | cut -d' ' -f1)
    while IFS=: read -r _ controllers path; do
        controllers=${controllers#name=}
        mount=/sys/fs/cgroup/${controllers:-unified}
        if is_cgroup_v2; then
            [[ -z $controllers ]] || continue
            mount=/sys/fs/cgroup
        fi
        mountpoint -q "$mount" || continue
        dir=$mount${path%/}/$name
        mkdir "$dir"
        echo "$dir" >>"$state/cgroups"
        ! is_cgroup_v2 || delegate_to "$dir"
        inherit_cpuset "$dir"
    done <<<"$memberships"
}

# The same for the second node, whose cgroups are below the first's.
nest_cgroups() {
    local dir
    while read -r dir; do
        mkdir "$dir/$node"
        echo "$dir/$node" >>"$state/cgroups"
        inherit_cpuset "$dir/$node"
    done <"$cluster/cgroups"
}

# In v1 a new cpuset has no CPUs and no memory nodes.
inherit_cpuset() {
    if ! is_cgroup_v2 && [[ -e $1/cpuset.cpus ]]; then
        cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
        cat "$1/../cpuset.mems" >"$1/cpuset.mems"
    fi
}

join_cgroups() {
    local dir
    while read -r dir; do
        [[ ! -d $dir/node ]] || dir+=/node
        echo "$BASHPID" >"$dir/cgroup.procs"
    done <"$state/cgroups"
}

remove_cgroups() {
    local dir
    while read -r dir; do
        [[ ! -d $dir ]] || find "$dir" -depth -type d -delete || return 1
        undo_delegate_to "$dir" || return 1
    done <"$state/cgroups"
    rm "$state/cgroups"
}
