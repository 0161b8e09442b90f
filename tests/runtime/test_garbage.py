import contextlib
import gc
import importlib
import sys
import weakref

import pytest

from matinee.runtime import garbage


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def import_anew(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    return lambda: importlib.import_module("colorsys")


@pytest.mark.parametrize("enabled", [True, False])
def test_a_pause_leaves_collection_as_it_was_even_after_an_error(enabled, request):
    request.addfinalizer(gc.enable)
    (gc.enable if enabled else gc.disable)()
    with contextlib.suppress(KeyError), garbage.paused():
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled() == enabled


def test_the_garbage_of_a_pause_goes_at_the_next_young_collection():
    with garbage.paused():
        cycle = weakref.ref(Cycle())
    gc.collect(0)
    assert cycle() is None


def test_what_is_made_beside_an_import_is_old_at_once_and_can_still_be_collected(import_anew):
    with garbage.paused():
        import_anew()
        cycle = weakref.ref(Cycle())
    gc.collect(1)
    assert cycle() is not None
    gc.collect()
    assert cycle() is None


def test_what_the_program_froze_stays_frozen(import_anew, request):
    request.addfinalizer(gc.unfreeze)
    gc.freeze()
    with garbage.paused():
        import_anew()
    assert gc.get_freeze_count() > 0
