"""For tests of the interpreter that Sandline lends to the sandboxes that it makes."""

from sandline._builtin.launchers.python.modules import STANDARD_MODULES

LENT = "/dev/.sandline"
ACCOUNTS = {"passwd": "guest:x:4321:4322::/:/bin/sh\n", "group": "crew:x:4323:guest\n"}
_CODE = f"""
import {", ".join(STANDARD_MODULES)}
import ctypes, hashlib, os, pwd, sys
assert ctypes.CDLL(None).getpid() == int(sys.argv[1]), "the script did not exec"
assert hashlib.sha256().hexdigest().startswith("e3b0c442")
assert all(path.startswith("{LENT}/") for path in sys.path), sys.path
print(pwd.getpwnam("guest").pw_uid, *os.getgrouplist("guest", 4322))
"""
SCRIPT = ["sh", "-c", f'exec {LENT}/python -IS -c "$0" $$', _CODE]
OUTPUT = b"4321 4322 4323\n"


def add_accounts(root):
    for name, line in ACCOUNTS.items():
        with (root / "etc" / name).open("a") as file:
            file.write(line)
    return root


async def assert_works(box, **more):
    """Run the lent interpreter in a sandbox whose root has ACCOUNTS."""
    result = await box.run(SCRIPT, **more)
    assert (result.stderr, result.stdout, result.returncode) == (b"", OUTPUT, 0)
    assert b"Read-only" in (await box.run(f"touch {LENT}/new")).stderr


async def is_lent(box):
    return (await box.run(["test", "-e", LENT])).returncode == 0
