"""The compile cache's folder is bounded, and may be damaged, shared, unwritable or off."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from matinee.ops.statistics import masked_mean
from matinee.runtime import cache_folder, compile_cache, devices


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MATINEE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def traces(monkeypatch, compilations):
    """Calls a built-in function as a new process would, and says whether it had to be traced."""

    def call(size=3):
        monkeypatch.setattr(compile_cache, "_loaded", type(compile_cache._loaded)())
        arguments = np.arange(size, dtype=np.float32), np.ones(size, bool)
        compilations.clear()
        mean = compile_cache.compiled(masked_mean, (), arguments, devices.cpu())(*arguments)
        assert np.asarray(mean) == (size - 1) / 2
        return bool(compilations)

    return call


def test_a_stored_program_is_found_without_tracing_or_changing_a_setting(folder, traces):
    settings = dict(jax.config.values)
    assert [traces(), traces(), traces(size=5)] == [True, False, True]
    assert len([*folder.iterdir()]) == 2
    assert dict(jax.config.values) == settings


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(folder, traces, damage):
    traces()
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [traces(), traces()] == [True, False]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_an_entry_that_others_can_write_is_not_run(folder, traces):
    traces()
    next(folder.iterdir()).chmod(0o666)
    assert traces()


def test_the_cache_can_be_off_or_unwritable(folder, traces, monkeypatch):
    monkeypatch.chdir(folder.parent)
    folder.touch()  # a file is in the way
    assert [traces(), traces()] == [True, True]
    monkeypatch.setenv("MATINEE_CACHE", "off")
    assert [traces(), traces()] == [True, True]
    assert [*folder.parent.iterdir()] == [folder]


def test_the_entries_used_longest_ago_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache_folder, "MAX_BYTES", 2500)
    entry = cache_folder.Entry((bytes(1000), None, None), ())
    for age, name in enumerate("ab"):
        cache_folder.write(name, entry)
        os.utime(folder / f"{name}.program", (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    assert cache_folder.read("a") == entry
    cache_folder.write("c", entry)
    assert sorted(file.name for file in folder.iterdir()) == ["a.program", "c.program", "notes.txt"]


def test_writers_of_one_entry_leave_it_whole(folder):
    entries = [cache_folder.Entry((bytes([number]) * 10**6, None, None), ()) for number in range(8)]

    def write_and_read(entry):
        cache_folder.write("shared", entry)
        return cache_folder.read("shared")

    with ThreadPoolExecutor(4) as pool:
        assert all(found in entries for found in pool.map(write_and_read, entries))
