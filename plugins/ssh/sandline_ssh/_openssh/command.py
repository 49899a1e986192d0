"""The command line for `ssh`, which reads the config itself. This adds what the target says."""

import math
import os
import shlex
from pathlib import Path

from sandline import ConnectFailed
from sandline_ssh._config.ask_ssh import has_another_home
from sandline_ssh._config.host import HostConfig
from sandline_ssh._login import Login

# As scp does, turn off what a config sets up for interactive logins. Use a master but never become
# one, since closing our shell would then end the user's other sessions.
_PLAIN_SESSION = {
    "ClearAllForwardings": "yes",
    "ControlMaster": "no",
    "EscapeChar": "none",
    "ForwardX11": "no",
    "NumberOfPasswordPrompts": "1",
    "PermitLocalCommand": "no",
    "RemoteCommand": "none",
    "ServerAliveCountMax": "3",
}
# Older versions do not know these.
_IF_CHANGED = {"ForkAfterAuthentication": "no", "SessionType": "default", "StdinNull": "no"}
_LONGEST_TIMEOUT = 2_000_000  # ssh counts milliseconds in 31 bits
_POLICIES = {"strict": "yes", "accept-new": "accept-new", "no": "no", "ignore": "no"}


def ssh_command(login: Login, ssh: list[str], flags: list[str], detour: str | None) -> list[str]:
    """Return the command, up to the host's name. `detour` is a command that passes a socket."""
    proxy = {"ProxyCommand": _literal(detour), "ProxyUseFdpass": "yes"} if detour else {}
    # ssh would not pass our options on to the jump hosts, so run an ssh for each of them.
    for jump, onward in zip(login.route, login.route[1:], strict=False):
        command = _command(login, jump, ssh, proxy, ["-W", f"[{onward.host}]:{onward.port}"])
        proxy = {"ProxyCommand": _literal(shlex.join(command)), "ProxyUseFdpass": "no"}
    command = _command(login, login.route[-1], ssh, proxy, flags)
    if login.password is None:
        return command
    return ["sh", "-c", 'SANDLINE_SSH_PID=$$ exec "$@"', "sh", *command]


def environment(login: Login) -> dict[str, str]:
    """The variables to add, so that ssh gets any secret from us and never prompts."""
    given = {
        "SANDLINE_SSH_PASSWORD": login.password,
        "SANDLINE_SSH_PASSPHRASE": login.route[-1].options.key_passphrase,
    }
    if not (secrets := {name: value for name, value in given.items() if value is not None}):
        return {}
    if name := next(filter(login.route[-1].sends, secrets), None):
        raise ConnectFailed(
            f"the config's SendEnv would have ssh send {name} to the server; narrow that pattern"
        )
    askpass = str(Path(__file__).with_name("askpass.sh"))
    return secrets | {"SSH_ASKPASS": askpass, "SSH_ASKPASS_REQUIRE": "force"}


def _command(
    login: Login, config: HostConfig, ssh: list[str], proxy: dict[str, str], flags: list[str]
) -> list[str]:
    options, settings = config.options, config.settings
    extra = _PLAIN_SESSION | proxy | _trust(config)
    extra |= {name: value for name, value in _IF_CHANGED.items() if settings.is_changed(name)}
    extra["BatchMode"] = "no" if environment(login) else "yes"
    # We time out first. This is for an ssh that is left waiting because we were killed.
    extra["ConnectTimeout"] = str(min(math.ceil(options.connect_timeout), _LONGEST_TIMEOUT))
    extra["ServerAliveInterval"] = str(math.ceil(options.keepalive))
    extra["LogLevel"] = "ERROR" if "-tt" in flags else "INFO"  # which says why a login failed
    if "-W" in flags:
        extra.pop("SessionType", None)
    if login.via or options.connect_to:
        extra["ControlPath"] = "none"  # a master would not take the detour
        if settings.is_on("CanonicalizeHostname") and not (config.jumps or config.proxy_command):
            extra["CanonicalizeHostname"] = "always"  # as without our ProxyCommand
    elif config.jumps and (master := settings.get("ControlPath")):
        extra["ControlPath"] = _quoted(Path(master))  # %C covers the ProxyJump that we replace
    if not settings.is_changed("Ciphers"):
        ciphers = settings.get("Ciphers").split(",")
        extra["Ciphers"] = ",".join(sorted(ciphers, key=lambda name: "gcm" not in name))
    if options.identity:
        extra["IdentitiesOnly"] = "yes"
    named = config.identities if options.identity or has_another_home() else []
    keys = [f"-oIdentityFile={_quoted(path)}" for path in named]
    words = [f"-o{name}={value}" for name, value in extra.items()]
    return [*ssh, *words, *keys, *flags, *settings.address.arguments()]


def _trust(config: HostConfig) -> dict[str, str]:
    policy = config.host_key_policy
    trust = {"StrictHostKeyChecking": _POLICIES[policy]}
    own = [Path(os.devnull)] if policy == "ignore" else config.known_hosts[0]
    if policy == "ignore" or config.options.known_hosts:
        trust["GlobalKnownHostsFile"] = os.devnull
        if config.settings.is_changed("KnownHostsCommand"):
            trust["KnownHostsCommand"] = "none"
    elif not has_another_home():
        return trust
    return trust | {"UserKnownHostsFile": " ".join(map(_quoted, own)) or "none"}


def _literal(text: str) -> str:
    return text.replace("%", "%%")


def _quoted(path: Path) -> str:
    return '"' + _literal(str(path)).replace("\\", "\\\\").replace('"', '\\"') + '"'
