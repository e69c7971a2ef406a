import functools

import pytest
from harness import SCRIPTS, record
from hypothesis import settings
from perfetto_ui import chromium, perfetto_in
from stored import unpack

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Records a test script once for all the tests that ask for it with the same arguments."""
    runs = {}

    def get(script, *arguments, options=()):
        key = (script, arguments, options)
        if key not in runs:
            runs[key] = None  # A failed run is not worth repeating for every test.
            runs[key] = record(
                tmp_path_factory.mktemp("run"), *options, SCRIPTS / script, *arguments
            )
        assert runs[key], "this recording failed in an earlier test"
        return runs[key]

    return get


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """The directory of a stored run, by its name."""
    return functools.cache(functools.partial(unpack, folder=tmp_path_factory.mktemp("stored")))


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def perfetto(browser):
    with perfetto_in(browser) as ui:
        yield ui
