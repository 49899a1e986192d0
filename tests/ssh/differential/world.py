"""The servers, keys and home directory that the cases refer to."""

import base64
import hmac
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from string import Template

from tests.ssh.differential.cases import CROWD
from tests.support import sshd
from tests.support.programs import need

_QUICK = "KexAlgorithms curve25519-sha256"
_SERVERS = {
    "a": [_QUICK, "TrustedUserCAKeys $authority.pub", "AcceptEnv GREETING"],
    "b": [_QUICK, "Banner $banner"],
    "old": ["KexAlgorithms diffie-hellman-group14-sha1"],
    "new": ["KexAlgorithms sntrup761x25519-sha512@openssh.com"],
    "sha1": [_QUICK, "HostKey $rsa", "HostKeyAlgorithms ssh-rsa"],
    "certified": [_QUICK, "HostCertificate $host-cert.pub"],
    "expired": [_QUICK, "HostCertificate $host-expired.pub"],
}


def _hashed(name, salt=bytes(20)):
    digest = hmac.digest(salt, name.encode(), "sha1")
    return f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"


class World:
    def __init__(self, stack):
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.directory.chmod(0o755)
        self.home = self.directory / "home"
        self.names = {"home": self.home, "busybox": need("busybox")}
        self._make_keys()
        for name, lines in _SERVERS.items():
            lines = [*lines, "HostKey $host", "AuthorizedKeysFile $key.pub $rsa.pub"]
            self.names[name] = stack.enter_context(sshd.openssh(*map(self.fill, lines))).port
        self.servers = {str(self.names[name]): name for name in _SERVERS}
        self.names["hashed"] = _hashed(f"[a.test]:{self.names['a']}")
        self.names["dead_socket"] = self.directory / "dead_socket"
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(self.names["dead_socket"]))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [*self._as_the_user(), sys.executable, Path(__file__).with_name("clients.py")]
        self._clients = stack.enter_context(subprocess.Popen(command, **pipes))

    def fill(self, text):
        return Template(text.replace("; ", "\n").replace(";", "\n")).substitute(self.names)

    def _make_keys(self):
        keys = {}
        for name in ("key", "host", "stranger", "authority", "user", "rsa", "rsa_user", *CROWD):
            path = self.names[name] = self.directory / name
            keys[name] = sshd.write_key(path, "ssh-rsa" if "rsa" in name else "ssh-ed25519")
            self.names[f"{name}_public"] = Path(f"{path}.pub").read_text().strip()
        self.names["key_text"] = self.names["key"].read_text()
        sign = keys["authority"].generate_host_certificate
        certificates = {
            "host-cert": sign(keys["host"], "host", principals=["a.test"]),
            "host-expired": sign(keys["host"], "host", principals=["a.test"], valid_before=1000),
        }
        for name in ("user", "rsa_user"):
            certificates[f"{name}-cert"] = keys["authority"].generate_user_certificate(
                keys[name], name, principals=["bash"]
            )
        for name, certificate in certificates.items():
            certificate.write_certificate(self.directory / f"{name}.pub")
        forced = keys["authority"].generate_user_certificate(
            keys["key"],
            "forced",
            principals=["bash"],
            force_command='GREETING=forced sh -c "$SSH_ORIGINAL_COMMAND"',
        )
        self.names["forced"] = forced.export_certificate().decode()
        self.names["banner"] = self.directory / "banner"
        self.names["banner"].write_bytes("Accès réservé\n".encode("latin-1"))

    def _as_the_user(self):
        files = {
            "passwd": f"bash:x:{os.getuid()}:{os.getgid()}::{self.home}:/bin/sh",
            "hosts": "127.0.0.1 a.test b.test b.test.",
            "nsswitch.conf": "passwd: files\nhosts: files",
            "ssh/ssh_config": "",
        }
        command = [need("bwrap"), "--dev-bind", "/", "/", "--die-with-parent"]
        for name, text in files.items():
            (path := self.directory / Path(name).name).write_text(text + "\n")
            command += ["--ro-bind", path, f"/etc/{name}"]
        variables = [f"HOME={self.home}", "LOGNAME=bash", "SHELL=/bin/sh", "GREETING=sent"]
        return [*command, "env", *variables]

    def log_in(self, case, client, path=os.environ["PATH"]):
        """Return the server and the account that were reached, and the refusal if there was one."""
        with ExitStack() as stack:
            self._make_home(case)
            agent = stack.enter_context(self._agent(case.agent)) if case.agent else ""
            if case.has_master:
                stack.enter_context(self._master())
            request = [self.fill(case.host), client, {"SSH_AUTH_SOCK": str(agent), "PATH": path}]
            print(json.dumps(request), file=self._clients.stdin, flush=True)
            answer = json.loads(self._clients.stdout.readline())
        if "refusal" in answer:
            return None, answer["refusal"]
        port, *rest = answer["place"]
        return " ".join([self.servers[port], *rest]), ""

    def _make_home(self, case):
        shutil.rmtree(self.home, ignore_errors=True)
        files = {"config": case.config, "known_hosts": "*.test $host_public; *.test $rsa_public"}
        for name, text in (files | case.files).items():
            (path := self.home / ".ssh" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.fill(text) + "\n")
            path.chmod(0o600)

    @contextmanager
    def _agent(self, keys):
        with sshd.agent(self.home / "agent") as path:
            for name in keys:  # from stdin, or ssh-add would add the key's certificate too
                add = [need("ssh-add"), "-q", "-"]
                key = self.names[name].read_bytes()
                subprocess.run(add, input=key, env={"SSH_AUTH_SOCK": str(path)}, check=True)
            yield path

    @contextmanager
    def _master(self):
        command = [*self._as_the_user(), need("ssh"), "-M", "-i", self.names["key"], "box"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*command, "echo; cat"], **pipes) as master:
            master.stdout.readline()
            yield
            master.communicate()
