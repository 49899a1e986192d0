"""Logs in as each line of stdin asks, and prints where that led.

It runs with an /etc of its own, in which the account, its home and the hosts are the test's.
"""

import asyncio
import json
import os
import subprocess
import sys

import sandline

WHERE = 'echo "${SSH_CONNECTION##* } $USER $GREETING"'


def with_stock_ssh(host):
    command = ["ssh", "-oBatchMode=yes", f"ssh://{host}", WHERE]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        return {"refusal": result.stderr.decode(errors="replace")}
    return {"place": result.stdout.decode().splitlines()[-1].removeprefix("no newline").split()}


async def with_sandline(host, client):
    try:
        async with sandline.connect(f"ssh://{host}?client={client}") as box:
            return {"place": (await box.run(WHERE, check=True)).stdout.decode().split()}
    except (sandline.ConnectFailed, sandline.InvalidRequest) as error:
        return {"refusal": str(error)}


for line in sys.stdin:
    host, client, variables = json.loads(line)
    os.environ.update(variables)
    answer = with_stock_ssh(host) if client == "stock" else asyncio.run(with_sandline(host, client))
    print(json.dumps(answer), flush=True)
