"""`client=openssh` beside the default client."""

import sandline
from benchmarks.measure import Row, expect

SIZE = 256 << 20


def _open(peers, client):
    return sandline.connect(peers.target, options={"client": client})


async def openssh_connecting_far(far):
    async def once(client):
        async with _open(far, client) as box:
            return (await box.run(["/bin/echo"])).stdout

    contenders = {"sandline": lambda: once("openssh"), "the default client": lambda: once("auto")}
    row = Row("connect, one command and close with client=openssh, 50 ms")
    return await row.race(contenders, 9, between=expect(b"\n"))


async def _race(near, work, call, turns, **more):
    async with _open(near, "openssh") as box:
        contenders = {"sandline": lambda: call(box), "the default client": lambda: call(near.box)}
        return await Row(f"{work} with client=openssh, loopback").race(contenders, turns, **more)


async def openssh_short_near(near):
    return await _race(near, "short commands", lambda box: box.run(["/bin/echo"]), 20, calls=50)


async def openssh_large_near(near):
    async def count(box):
        size = 0
        async with box.spawn(f"head -c {SIZE} /dev/zero") as process:
            while chunk := await process.stdout.read(1 << 20):
                size += len(chunk)
        return size

    return await _race(near, "256 MiB of stdout", count, 7, between=expect(SIZE))
