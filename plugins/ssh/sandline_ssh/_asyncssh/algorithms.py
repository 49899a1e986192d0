"""The algorithms that both the config allows and asyncssh has."""

import fnmatch
from collections.abc import Callable

from asyncssh import SSHKey, encryption, kex, mac, public_key

from sandline_ssh._asyncssh.support import needs_openssh
from sandline_ssh._config.host import HostConfig

_Names = Callable[[], list[bytes]]
_KEYS: tuple[_Names, _Names] = (
    lambda: public_key.get_certificate_algs() + public_key.get_public_key_algs(),
    lambda: public_key.get_default_certificate_algs() + public_key.get_default_public_key_algs(),
)
_SUPPORTED_AND_DEFAULT: dict[str, tuple[_Names, _Names]] = {
    "KexAlgorithms": (kex.get_kex_algs, kex.get_default_kex_algs),
    "Ciphers": (encryption.get_encryption_algs, encryption.get_default_encryption_algs),
    "MACs": (mac.get_mac_algs, mac.get_default_mac_algs),
    "HostKeyAlgorithms": _KEYS,
    "PubkeyAcceptedAlgorithms": _KEYS,
}
# asyncssh offers these unasked, and OpenSSH does not.
_WEAK = ["*-group*-sha1*", "ssh-rsa", "ssh-rsa-*", "ssh-dss*"]


def allowed(config: HostConfig, keyword: str) -> list[str]:
    supported, usual = ([name.decode() for name in f()] for f in _SUPPORTED_AND_DEFAULT[keyword])
    weak = _matching(usual, _WEAK)
    usual = [name for name in usual if name not in weak]
    # `ssh -G` gives a plain list. A config that we read ourselves may change the usual one instead.
    value = config.settings.get(keyword, "+")
    named = _matching(supported, value.lstrip("+-^").split(","))
    changes = {"+": usual + named, "^": named + usual, "-": [n for n in usual if n not in named]}
    if not (names := changes.get(value[:1], named)):
        raise needs_openssh(config, f"the algorithms in its {keyword}")
    return list(dict.fromkeys(names))


def rsa_bits(key: SSHKey) -> int:
    """The size of an RSA key, or 0 for any other kind."""
    return getattr(key.pyca_key, "key_size", 0) if key.get_algorithm() == "ssh-rsa" else 0


def is_too_short(config: HostConfig, key: SSHKey) -> bool:
    return 0 < rsa_bits(key) < int(config.settings.get("RequiredRSASize") or 1024)


def _matching(names: list[str], patterns: list[str]) -> list[str]:
    return [name for pattern in patterns for name in fnmatch.filter(names, pattern)]
