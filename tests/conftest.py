import json
import os
import signal
from pathlib import Path

import filelock
import jax
import pytest
from hypothesis import settings

import matinee as mt

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
# A job that a shell starts in the background ignores Ctrl-C, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--compile-quickly",
        action="store_true",
        help="Turn off XLA's costly optimisations, which take most of the time of a test that trains little.",
    )
    parser.addoption("--no-skips", action="store_true", help="Fail each test or module that is skipped.")


class NoSkips:
    """Turns skips into failures where the reports are made, so that xdist's workers pass them on."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return self.fail_if_skipped((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        return self.fail_if_skipped((yield))

    @staticmethod
    def fail_if_skipped(report):
        if report.skipped and not hasattr(report, "wasxfail"):  # an expected failure has run
            path, line, reason = report.longrepr
            report.outcome, report.longrepr = "failed", f"{path}:{line}: {reason} (--no-skips forbids this)"
        return report


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "optimized: tests of learning, rounding or memory, which need code compiled as users get it",
    )
    if config.getoption("--no-skips"):
        config.pluginmanager.register(NoSkips())
    # XLA reads its flags once in each process, so this holds for a whole session, and for all its children.
    if config.getoption("--compile-quickly") and "PYTEST_XDIST_WORKER" not in os.environ:
        flags = [
            os.environ.get("XLA_FLAGS", ""),
            "--xla_backend_optimization_level=0",
            "--xla_llvm_disable_expensive_passes=true",
            "--xla_cpu_parallel_codegen_split_count=1",  # the other test processes fill the cores
        ]
        os.environ["XLA_FLAGS"] = " ".join(flags).strip()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all the test processes."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(shared_folder):
    """Share compiled code between test processes, and keep it out of the user's cache."""
    os.environ.setdefault("MATINEE_CACHE", str(shared_folder / "compiled"))


@pytest.fixture(scope="session")
def ddpg_reacher(shared_folder):
    """DDPG's preset on the Reacher, trained by whichever process asks first."""
    out = shared_folder / "ddpg-reacher"
    with filelock.FileLock(out.with_suffix(".lock")):
        return mt.resume(out) if out.exists() else mt.train("ddpg", "matinee/Reacher-v0", out=out)


@pytest.fixture(scope="session")
def reference_data():
    if not os.environ.get("MATINEE_REFERENCE_DATA"):
        pytest.skip("MATINEE_REFERENCE_DATA does not name the folder of other people's reference data")
    return Path(os.environ["MATINEE_REFERENCE_DATA"])


@pytest.fixture(scope="session")
def vectors(reference_data):
    return json.loads((reference_data / "vectors.json").read_text())["cases"]


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX prepares a function for compiling."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
