"""Network namespaces: several hosts on one machine. Needs root, iproute2 and util-linux.

A namespace has no name. A small process holds it until our end of a pipe closes, so the namespace
and its links vanish with the test run, however that ends.
"""

import contextlib
import ipaddress
import random
import subprocess

# Set aside for tests of network devices (RFC 2544). Each link takes four addresses.
_LINKS = ipaddress.ip_network("198.18.0.0/15")


class Namespace:
    """`prefix` goes before a command to run it inside. It execs, so the process id is kept."""

    def __init__(self, pid=None):
        self.pid = pid
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net"] if pid else []

    def run(self, *argv):
        """Run a command to its end, and return its output."""
        done = subprocess.run([*self.prefix, *map(str, argv)], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, argv))}: {done.stderr.strip()}")
        return done.stdout


HERE = Namespace()  # the one that the tests run in


@contextlib.contextmanager
def namespace():
    """A new namespace, with loopback up and no route out."""
    argv = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            raise RuntimeError("cannot create a network namespace: this needs root")
        yield Namespace(holder.pid)


def join(near, far):
    """Link two namespaces, and return the address of each. Only `near` may be `HERE`."""
    while True:
        number = random.SystemRandom().randrange(_LINKS.num_addresses // 4)
        device = f"mqgate{number}"
        try:
            # The name stands for the addresses, so creating the device claims them.
            peer = ["peer", "name", device, "netns", far.pid]
            near.run("ip", "link", "add", device, "type", "veth", *peer)
            break
        except RuntimeError as error:
            if "File exists" not in str(error):
                raise
    addresses = str(_LINKS[4 * number + 1]), str(_LINKS[4 * number + 2])
    for side, address in zip((near, far), addresses, strict=True):
        side.run("ip", "address", "add", f"{address}/30", "dev", device)
        side.run("ip", "link", "set", device, "up")
    return addresses
