"""Hosts in Linux namespaces, each with its own network, name, processes and files.

All of them lie inside one outer namespace, which has no way out and ends with its first process.
So the machine's own interfaces, routes, mounts and firewall are never touched.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
HOSTS = ["store", "scheduler", "driver", "worker1", "worker2"]
ADDRESS = {host: f"10.0.0.{k}" for k, host in enumerate(HOSTS, 1)}
RATE, DELAY = "1gbit", 1  # of each host's link; 1 ms on each of two links makes 2 ms
LONGEST = 1800  # seconds, after which everything is ended
PROGRAMS = {
    "setpriv": "util-linux", "unshare": "util-linux", "ip": "iproute2", "tc": "iproute2",
    "nft": "nftables", "bwrap": "bubblewrap", "vde_switch": "vde-switch",
    "wirefilter": "vde-wirefilter", "weed": "seaweedfs (conda-forge)",
}  # fmt: skip


def isolated(main):
    """Call a function of the main module as the first process of the outer namespace."""
    if os.getpid() == 1 and [name for _, name in socket.if_nameindex()] == ["lo"]:
        return main()
    if missing := sorted({PROGRAMS[name] for name in PROGRAMS if not shutil.which(name)}):
        sys.exit(f"cannot set up the hosts: install {', '.join(missing)}")
    outer = "setpriv --pdeathsig KILL unshare --net --mount --pid --fork --mount-proc --kill-child"
    set_up("namespaces, which need root", f"{outer} true")
    sys.exit(subprocess.run([*outer.split(), *sys.orig_argv], timeout=LONGEST).returncode)


def set_up(what, *commands):
    for command in commands:
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"cannot set up {what}: `{command}` says: {done.stderr.strip()}")


def connect():
    """Put each host on one switch, by a link that limits, delays and counts its traffic."""
    set_up("the network", "mount -t tmpfs none /run", "ip link add name switch up type bridge")
    for host in HOSTS:
        inside = f"ip netns exec {host}"
        set_up(
            f"the network of {host}",
            f"mkdir /run/{host}",
            f"ip netns add {host}",
            f"ip link add name {host} up type bridge",
            f"ip link add name {host}-eth up master {host} type veth peer name eth0 netns {host}",
            f"{inside} ip address add {ADDRESS[host]}/24 dev eth0",
            f"{inside} ip link set eth0 up",
            f"{inside} ip link set lo up",
        )
        limit = f"root tbf rate {RATE} burst 128kb latency 20ms"
        set_up(
            f"the limit of {RATE}",
            f"{inside} tc qdisc add dev eth0 {limit}",
            f"tc qdisc add dev {host}-eth {limit}",
        )
        set_up(  # by wirefilter, since not every kernel has netem
            f"the delay of {DELAY} ms",
            *(f"ip tuntap add mode tap {host}-{end}" for end in "ab"),
            f"ip link set {host}-a master {host} txqueuelen 10000 up",
            f"ip link set {host}-b master switch txqueuelen 10000 up",
            f"vde_switch --daemon --hub --tap {host}-a --sock /run/{host}.vde </dev/null",
            f"setsid -f sh -c 'sleep infinity | wirefilter -v /run/{host}.vde:tap://{host}-b "
            f"-d {DELAY}' </dev/null >/run/{host}.delay 2>&1",
        )
        set_up(
            "the count of bytes",
            f"{inside} nft add table ip count",
            f"{inside} nft add chain ip count in '{{ type filter hook input priority 0; }}'",
            *(f"{inside} nft add rule ip count in ip saddr {ADDRESS[at]} counter" for at in HOSTS),
        )


def received():
    """The bytes so far from each host to each other one, with their TCP and IP headers."""
    counts = {}
    for host in HOSTS:
        listed = subprocess.check_output(f"ip netns exec {host} nft -j list ruleset".split())
        rules = [own["rule"] for own in json.loads(listed)["nftables"] if "rule" in own]
        for sender, rule in zip(HOSTS, rules, strict=True):
            counts[sender, host] = rule["expr"][-1]["counter"]["bytes"] * (sender != host)
    return counts


def start(host, command, environment, **options):
    """Start a program on a host. It sees the host's own /tmp, and read-only code."""
    code = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/passwd"]
    code += [sys.base_prefix, sys.prefix, ROOT, shutil.which("weed")]
    box = f"ip netns exec {host} bwrap --unshare-pid --unshare-ipc --unshare-uts --hostname {host}"
    box += f" --cap-drop ALL --proc /proc --dev /dev --bind /run/{host} /tmp --chdir /tmp"
    shown = [word for folder in code for word in ("--ro-bind-try", folder, folder)]
    environment = {"PATH": os.environ["PATH"], "HOME": "/tmp", "PYTHONPATH": ROOT, **environment}
    return subprocess.Popen(
        [*box.split(), *shown, *command], env=environment, start_new_session=True, **options
    )
