import subprocess
import sys

from tests.compatibility import surface


def test_the_public_surface_is_kept():
    surface.assert_kept("sandline_mcp")


def test_loading_the_command_imports_neither_the_sdk_nor_the_agent():
    code = "import sys, sandline_mcp._cli; assert not {'mcp', 'sandline_agent'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
