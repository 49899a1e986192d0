from contextlib import asynccontextmanager

from sandline_inspect import SandlineEnvironment


@asynccontextmanager
async def sample(config):
    """One sample's sandbox, made and cleaned up as Inspect does it."""
    environments = await SandlineEnvironment.sample_init("task", config, {})
    try:
        yield environments["default"]
    finally:
        await SandlineEnvironment.sample_cleanup("task", config, environments, False)
