from tests.compatibility import surface


def test_the_public_surface_is_kept():
    surface.assert_kept("sandline_deepagents")
