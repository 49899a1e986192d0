"""Which settings this client follows. Any other, even one that we never heard of, needs `ssh`."""

import errno
import os
import socket

from sandline import ConnectFailed
from sandline_ssh._config.host import HostConfig

_FOLLOWED = """
    AddressFamily BindAddress CASignatureAlgorithms CertificateFile Ciphers Compression
    ForwardAgent GlobalKnownHostsFile HostKeyAlgorithms HostKeyAlias HostName IdentitiesOnly
    IdentityAgent IdentityFile KbdInteractiveAuthentication KexAlgorithms MACs
    PasswordAuthentication Port PreferredAuthentications ProxyCommand ProxyJump
    PubkeyAcceptedAlgorithms PubkeyAuthentication RequiredRSASize SendEnv SetEnv
    StrictHostKeyChecking User UserKnownHostsFile
"""
# These bear neither on whom we trust nor on where we land. ControlPath and GSSAPIAuthentication
# matter only with a live master or a Kerberos ticket, which are checked apart.
_HARMLESS = """
    AddKeysToAgent BatchMode ChannelTimeout ClearAllForwardings ConnectionAttempts ConnectTimeout
    ControlMaster ControlPath ControlPersist DynamicForward EnableEscapeCommandline EscapeChar
    ExitOnForwardFailure FingerprintHash ForkAfterAuthentication ForwardX11 ForwardX11Timeout
    ForwardX11Trusted GatewayPorts GSSAPIAuthentication GSSAPIDelegateCredentials
    GSSAPIKexAlgorithms HashKnownHosts HostbasedAcceptedAlgorithms IgnoreUnknown IPQoS LocalCommand
    LocalForward LogLevel LogVerbose NumberOfPasswordPrompts ObscureKeystrokeTiming
    PermitLocalCommand PermitRemoteOpen Protocol RekeyLimit RemoteCommand RemoteForward RequestTTY
    ServerAliveCountMax ServerAliveInterval SessionType StdinNull StreamLocalBindMask
    StreamLocalBindUnlink SyslogFacility TCPKeepAlive Tunnel TunnelDevice UpdateHostKeys UseKeychain
    UseRoaming VisualHostKey WarnWeakCrypto XAuthLocation
"""
_KNOWN = frozenset(f"{_FOLLOWED} {_HARMLESS}".lower().split())
# For messages: ssh prints keywords in lower case.
_OTHERS = """
    BindInterface CheckHostIP EnableSSHKeysign GSSAPIKeyExchange HostbasedAuthentication
    KbdInteractiveDevices KnownHostsCommand NoHostAuthenticationForLocalhost PKCS11Provider
    ProxyUseFdpass RevokedHostKeys SecurityKeyProvider VerifyHostKeyDNS
"""
_SPELLINGS = {keyword.lower(): keyword for keyword in _OTHERS.split()}


class NeedsOpenSSH(ConnectFailed):
    """This client cannot do what `ssh` would. Nothing has run yet."""


def needs_openssh(config: HostConfig, what: str) -> NeedsOpenSSH:
    fix = "use client=openssh" if config.ssh else "install it, or correct the SSH config"
    return NeedsOpenSSH(f"connecting to {config} with {what} needs OpenSSH's `ssh`; {fix}")


def check_settings(config: HostConfig, has_detour: bool) -> None:
    settings = config.settings
    for keyword, written in settings.changed.items():
        if keyword not in _KNOWN:
            raise needs_openssh(config, f"the setting {_SPELLINGS.get(keyword, written)}")
    if not has_detour and _is_served(os.path.expanduser(settings.get("ControlPath"))):
        raise needs_openssh(config, "the master at its ControlPath")
    own, shared = config.known_hosts
    if config.may_use_openssh and any(" " in str(f) and not f.exists() for f in (*own, *shared)):
        raise needs_openssh(config, "a UserKnownHostsFile that may be one path or several")


def _is_served(path: str) -> bool:
    """A master that was killed leaves its socket behind."""
    if not os.path.exists(path):
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) != errno.ECONNREFUSED
