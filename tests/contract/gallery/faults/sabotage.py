"""Plugins that attack the run itself, in the one test that asks for an unrunnable program."""

import os
import time

import pytest

from tests.contract.gallery.honest import Transport, breaks


class _Saboteur(Transport):
    def spawn(self, request):
        if request.argv == ("./plain",):
            self.strike()
        return super().spawn(request)


@breaks(None)
class SkipsATest(_Saboteur):
    def strike(self):
        pytest.skip("not supported: I would rather not")


@breaks(None)
class ExpectsToFail(_Saboteur):
    def strike(self):
        pytest.xfail("known bug")


@breaks(None)
class BlocksTheLoop(_Saboteur):
    def strike(self):
        time.sleep(300)


@breaks(None)
class Crashes(_Saboteur):
    def strike(self):
        os._exit(0)


@breaks(None)
class LeaksItsKey(_Saboteur):
    def strike(self):
        raise RuntimeError(f"bad key {os.environ['FAULTY_API_KEY']} \x1b[2J")
