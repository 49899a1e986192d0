"""L3: commands and file operations as another user."""

import pytest

import sandline
from sandline_contract._rig import Rig, contract_test

_WHO = "id -u; id -ru; id -g; id -G"


async def _need_users(rig: Rig) -> str:
    """Return the id of `nobody`, who may now write to the scratch directory."""
    if "user" not in rig.box.capabilities:
        with pytest.raises(sandline.Unsupported):
            await rig.run("id -u", user="nobody")
    rig.need("user")
    return await rig.sh("chmod 777 . && id -u nobody")


class Users:
    @contract_test
    async def test_L3_commands_belong_to_the_given_user(self, rig: Rig) -> None:
        uid, own = await _need_users(rig), await rig.sh(_WHO)
        theirs = await rig.sh("for flag in -u -u -g -G; do id $flag nobody; done")
        for user in ("nobody", int(uid)):
            assert await rig.sh(f"({_WHO}) >/dev/stdout", user=user) == theirs
            assert await rig.sh(_WHO) == own
        async with rig.spawn("sleep 300 & echo $!; wait", user="nobody") as process:
            child = (await process.stdout.readline()).decode().strip()
        assert await rig.alive([child]) == []
        with pytest.raises(sandline.SandlineError, match="nobody-at-all"):
            await rig.run(": >ran", user="nobody-at-all")
        assert await rig.names() == []

    @contract_test
    async def test_L3_a_user_changes_nothing_else_about_a_command(self, rig: Rig) -> None:
        uid, script = await _need_users(rig), 'echo "$(id -u) $1 $V $(pwd -P)"; read x; exit $x'
        expected = f"{uid} a  '$b c  $d {await rig.sh('pwd -P')}".encode()
        for terminal in rig.terminals:
            argv, env = ["sh", "-c", script, "sh", "a  '$b"], {"V": "c  $d"}
            async with rig.spawn(argv, env=env, user="nobody", terminal=terminal) as process:
                assert (await process.stdout.readline()).strip() == expected
                await process.stdin.write(b"7\n")
                assert await process.wait() == 7
        async with rig.box.session(cwd=rig.dir, user="nobody") as shell:
            assert (await shell.run("id -u")).stdout.decode() == f"{uid}\n"

    @contract_test
    async def test_L3_file_operations_have_the_given_users_rights(self, rig: Rig) -> None:
        uid, box, here = await _need_users(rig), rig.box, rig.local_dir
        await rig.sh("mkdir -m 700 shut && echo s >shut/f")
        (here / "f").write_text("x")
        await box.write_file(rig.path("new/written"), "x", user="nobody")
        await box.upload(here / "f", rig.path("new/uploaded"), user="nobody")
        await box.upload(here, rig.path("new/tree"), user="nobody")
        owners = await rig.sh("stat -c %u new new/* new/tree/f", user="nobody")
        await rig.sh("rm -r new/*", user="nobody")
        assert owners.split() == [uid] * 5
        private = rig.path("shut/f")
        for call in (
            lambda: box.read_file(private, user="nobody"),
            lambda: box.read_file(private, offset=1, user="nobody"),
            lambda: box.write_file(private, "x", user="nobody"),
            lambda: box.download(private, here / "copy", user="nobody"),
            lambda: box.stat(private, user="nobody"),
            lambda: box.listdir(rig.path("shut"), user="nobody"),
        ):
            with pytest.raises(PermissionError):
                await call()
