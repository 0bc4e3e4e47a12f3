import socket

import pytest


@pytest.fixture(autouse=True)
def no_way_out():
    names = [name for _, name in socket.if_nameindex()]
    assert not any(name.startswith(("eth", "en", "wl")) for name in names), "run these with `nox -s isolated`"
