"""SSH configs, and where each leads.

`;` ends a line, and `$NAME` is a server's port or a file that world.py makes. BOX is the alias
`box` for the server `a`, with an authorised key. The local user is `bash`.
"""

from dataclasses import dataclass, field


@dataclass
class Case:
    config: str
    leads_to: str | None
    """A server and an account, or None if the login is refused."""
    host: str = "box"
    files: dict = field(default_factory=dict)
    """In ~/.ssh. Unless known_hosts is among them, every server's key is known."""
    agent: tuple = ()
    needs_ssh: str = ""
    """If it cannot work without `ssh`, a word that the refusal must then have."""
    says: str = ""
    has_master: bool = False


def box(server="a", key="$key"):
    return f"Host box; HostName a.test; Port ${server}; IdentityFile {key}"


def known(text):
    return {"known_hosts": text}


BOX = box()
KEYLESS = "Host box; HostName a.test; Port $a"
# The servers cannot resolve the client's names.
BEHIND = "Host box; HostName 127.0.0.1; HostKeyAlias a.test; Port $a; IdentityFile $key"
JUMP = "Host jump; HostName 127.0.0.1; HostKeyAlias b.test; Port $b; IdentityFile $key"
UNKNOWN = known("")
CHANGED = known("[a.test]:$a $stranger_public")
AUTHORITY = "@cert-authority *.test $authority_public\n"
CROWD = tuple(f"other{number}" for number in range(8))

CASES = {
    # Where we land
    "plain": Case(BOX, "a bash"),
    "first value wins": Case(f"{BOX}; User dash; Host *; User bash; Port $b", "a dash"),
    "target beats config": Case(f"{BOX}; User bash", "b dash", host="dash@box:$b"),
    "equals and quotes": Case(f'{BOX}; User = "dash" # not bash', "a dash"),
    "negated host": Case(f"Host * !box; User dash; {BOX}", "a bash"),
    "alias case": Case(f"Host BOX; User dash; {BOX}", "a bash"),
    "comma in host": Case(f"Host x,box; User dash; {BOX}", "a bash"),
    "token in hostname": Case("HostName %h.test; Port $b; IdentityFile $key", "b bash", host="b"),
    "match exec tokens": Case(
        f'{BOX}; Match exec "echo %h | /bin/grep -qx a.test"; User dash', "a dash"
    ),
    "match exec equals": Case(f'{BOX}; Match exec "test 1 = 1"; User dash', "a dash"),
    "match exec fails": Case(f"{BOX}; Match exec false; User dash", "a bash"),
    "match final": Case(f"Match final host a.test; User dash; {BOX}", "a dash"),
    "final pass sees hostname": Case(f"{BOX}; Host a.test; User dash; Match final all", "a dash"),
    "hostname in capitals": Case(
        f"HostName A.TEST; {BOX}; Host a.test; User dash; Match final all", "a dash"
    ),
    "match user": Case(f"Match user dash originalhost box; Port $b; {BOX}", "b dash", "dash@box"),
    "match not localuser": Case(f"Match !localuser bash; User dash; {BOX}", "a bash"),
    "match localnetwork": Case(  # OpenSSH before 9.4 refuses it
        f"Match localnetwork 127.0.0.0/8; User dash; {BOX}", "either", needs_ssh="localnetwork"
    ),
    "canonical name": Case(
        "CanonicalizeHostname yes; CanonicalDomains test; "
        "Host *.test; User dash; Port $b; IdentityFile $key",
        "b dash",
        host="b",
        needs_ssh="CanonicalizeHostname",
    ),
    "includes in order": Case(
        f"Include ~/.ssh/conf.d/*.conf; {BOX}",
        "b bash",
        files={
            f"conf.d/{number}.conf": f"Host box; Port {'$b' if number == 10 else '$a'}"
            for number in (30, 90, 10, 20, 50)
        },
    ),
    "include meets a directory": Case(
        f"Include d/*; {BOX}", "b bash", files={"d/old/1": "User dash", "d/port": "Port $b"}
    ),
    "include in another block": Case(
        f"Host other; Include more; {BOX}", "a bash", files={"more": "Host *; User dash"}
    ),
    "misspelling": Case(f"{BOX}; ProxyJmp jump", None, needs_ssh="ProxyJmp"),
    "jump": Case(f"{BEHIND}; ProxyJump jump; {JUMP}", "a bash"),
    "two jumps": Case(f"{BEHIND}; ProxyJump jump,dash@jump:$a; {JUMP}", "a bash"),
    "jump refuses": Case(f"{BEHIND}; ProxyJump stranger@jump; {JUMP}", None),
    "jump none": Case(f"{BOX}; ProxyJump none; Host *; ProxyJump nowhere", "a bash"),
    "command before jump": Case(
        f"{BOX}; ProxyCommand $busybox nc %h $b; Host box; ProxyJump jump; {JUMP}", "b bash"
    ),
    "jump before command": Case(
        f"{BEHIND}; ProxyJump jump; Host box; ProxyCommand $busybox nc %h $b; {JUMP}", "a bash"
    ),
    "jump none before command": Case(
        f"{BOX}; ProxyJump none; ProxyCommand $busybox nc %h $b", "b bash"
    ),
    "jumps as uri and ipv6": Case(
        f"{BEHIND}; ProxyJump ssh://dash@jump:$a,[::1]:$b; Host ::1; HostKeyAlias b.test; "
        f"IdentityFile $key; {JUMP}",
        "a bash",
    ),
    "address family": Case(f"{BOX}; AddressFamily inet6", None),
    "bind interface": Case(f"{BOX}; BindInterface absent0", None, needs_ssh="BindInterface"),
    "variables": Case(f'{BOX}; SetEnv GREETING="hello"', "a bash hello"),
    "variable set twice": Case(f"{BOX}; SetEnv GREETING=one GREETING=two", "a bash one"),
    "variable sent": Case(f"{BOX}; SendEnv GREET*", "a bash sent"),
    "variable taken back": Case(f"{BOX}; SendEnv GREETING; SendEnv -GREET*", "a bash"),
    # Algorithms
    "old key exchange": Case(box("old"), None),
    "old key exchange allowed": Case(
        f"{box('old')}; KexAlgorithms +diffie-hellman-group14-sha1", "old bash"
    ),
    "no common cipher": Case(f"{BOX}; Ciphers aes128-cbc", None),
    "key exchange that only ssh has": Case(box("new"), "new bash", needs_ssh="key exchange"),
    "host key algorithm left out": Case(
        f"{BOX}; HostKeyAlgorithms -ssh-ed25519*", None, says="host key"
    ),
    "sha-1 host key": Case(box("sha1"), None, says="host key"),
    "sha-1 host key allowed": Case(f"{box('sha1')}; HostKeyAlgorithms +ssh-rsa", "sha1 bash"),
    "short host key": Case(
        f"{box('sha1')}; HostKeyAlgorithms +ssh-rsa; RequiredRSASize 4096", None
    ),
    "user key algorithm left out": Case(f"{BOX}; PubkeyAcceptedAlgorithms rsa-sha2-512", None),
    "short user key": Case(f"{box(key='$rsa')}; RequiredRSASize 4096", None),
    # Whom we trust
    "unknown key": Case(BOX, None, files=UNKNOWN),
    "unknown key accepted": Case(
        f"{BOX}; StrictHostKeyChecking accept-new", "a bash", files=UNKNOWN
    ),
    "changed key": Case(f"{BOX}; StrictHostKeyChecking accept-new", None, files=CHANGED),
    "changed key unchecked": Case(f"{BOX}; StrictHostKeyChecking no", "a bash", files=CHANGED),
    "key alias": Case(f"{BOX}; HostKeyAlias Pet", "a bash", files=known("pet $host_public")),
    "no known hosts": Case(f"{BOX}; UserKnownHostsFile none", None),
    "no known hosts to add to": Case(
        f"{BOX}; UserKnownHostsFile none; StrictHostKeyChecking accept-new", None
    ),
    "known hosts cannot be written": Case(
        f"{BOX}; UserKnownHostsFile /proc/absent/keys; StrictHostKeyChecking no", "a bash"
    ),
    "global known hosts at home": Case(
        f"{BOX}; UserKnownHostsFile /dev/null; GlobalKnownHostsFile ~/.ssh/known_hosts", "a bash"
    ),
    "hashed name": Case(BOX, "a bash", files=known("$hashed $host_public")),
    "changed key under capitals": Case(
        f"{BOX}; StrictHostKeyChecking accept-new",
        None,
        files=known("[A.test]:$a $stranger_public"),
    ),
    "known with a comment": Case(BOX, "a bash", files=known(" a.test\t$host_public José\r")),
    "empty name in known hosts": Case(BOX, None, files=known("other, $host_public")),
    "network in known hosts": Case(
        f"HostName 127.0.0.1; {BOX}", None, files=known("127.0.0.0/8 $host_public")
    ),
    "two known hosts files": Case(
        f'{BOX}; UserKnownHostsFile ~/.ssh/absent "~/.ssh/my keys %h"',
        "a bash",
        files=UNKNOWN | {"my keys a.test": "a.test $host_public"},
    ),
    "revoked in known hosts": Case(
        BOX, None, files=known("* $host_public;@revoked * $host_public")
    ),
    "revoked keys file": Case(
        f"{BOX}; RevokedHostKeys $host.pub", None, needs_ssh="RevokedHostKeys"
    ),
    "known hosts command": Case(
        f"{BOX}; KnownHostsCommand /bin/cat $home/.ssh/more",
        "a bash",
        files=UNKNOWN | {"more": "[a.test]:$a $host_public"},
        needs_ssh="KnownHostsCommand",
    ),
    "address checked": Case(f"{BOX}; CheckHostIP yes", "a bash", needs_ssh="CheckHostIP"),
    "host certificate": Case(box("certified"), "certified bash", files=known(AUTHORITY)),
    "expired host certificate": Case(box("expired"), None, files=known(AUTHORITY)),
    "expired certificate, known key": Case(
        box("expired"), "expired bash", files=known(AUTHORITY + "a.test $host_public")
    ),
    "revoked authority": Case(
        box("certified"), None, files=known(AUTHORITY + "@revoked * $authority_public")
    ),
    "revoked authority, known key": Case(
        box("certified"), None, files=known("@revoked * $authority_public; a.test $host_public")
    ),
    "unknown authority, known key": Case(
        box("certified"),
        "certified bash",
        files=known("@revoked * $stranger_public; a.test $host_public"),
    ),
    "authority for one port": Case(
        box("certified"),
        "certified bash",
        files=known("@cert-authority [*.test]:$certified $authority_public"),
    ),
    "authority algorithm left out": Case(
        f"{box('certified')}; CASignatureAlgorithms rsa-sha2-512",
        None,
        files=known(AUTHORITY),
        needs_ssh="CASignatureAlgorithms",
    ),
    # Who we are
    "banner in latin-1": Case(box("b"), "b bash"),
    "default key": Case(KEYLESS, "a bash", files={"id_ed25519": "$key_text"}),
    "named key is missing": Case(box(key="~/absent"), None, files={"id_ed25519": "$key_text"}),
    "tokens in key name": Case(
        box(key="%d/.ssh/%r@%h"), "a bash", files={"bash@a.test": "$key_text"}
    ),
    "keys turned off": Case(f"{BOX}; PubkeyAuthentication no", None),
    "keys not preferred": Case(f"{BOX}; PreferredAuthentications password", None),
    "crowded agent": Case(BOX, "a bash", agent=(*CROWD, "key")),
    "crowded agent, nothing named": Case(KEYLESS, None, agent=(*CROWD, "key")),
    "identities only": Case(f"{BOX}; IdentitiesOnly yes", "a bash", agent=CROWD),
    "identities only, none named": Case(f"{KEYLESS}; IdentitiesOnly yes", None, agent=("key",)),
    "public key picks from agent": Case(box(key="$key.pub"), "a bash", agent=(*CROWD, "key")),
    "agent by its variable": Case(
        f"{KEYLESS}; IdentityAgent SSH_AUTH_SOCK", "a bash", agent=("key",)
    ),
    "no agent": Case(f"{KEYLESS}; IdentityAgent none", None, agent=("key",)),
    "certificate beside key": Case(box(key="$user"), "a bash"),
    "certificate for agent's key": Case(
        f"{KEYLESS}; CertificateFile $user-cert.pub", "a bash", agent=("user",)
    ),
    "certificate picks from agent": Case(box(key="$user-cert.pub"), "a bash", agent=("user",)),
    "key before its certificate": Case(
        box(key="~/.ssh/id"), "a bash", files={"id": "$key_text", "id-cert.pub": "$forced"}
    ),
    "named certificate before its key": Case(
        f"{BOX}; CertificateFile ~/.ssh/cert", "a bash forced", files={"cert": "$forced"}
    ),
    "rsa key": Case(box(key="$rsa"), "a bash"),
    "rsa certificate": Case(box(key="$rsa_user"), "a bash"),
    "rsa certificate refused": Case(box("b", key="$rsa_user"), None),
    "live master": Case(
        f"{KEYLESS}; ControlPath ~/%C", "a bash", has_master=True, needs_ssh="ControlPath"
    ),
    "dead master": Case(f"{BOX}; ControlPath $dead_socket", "a bash"),
    "no master yet": Case(f"{BOX}; ControlMaster auto; ControlPath ~/%C", "a bash"),
}
