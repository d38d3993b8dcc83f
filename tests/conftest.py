import gc

from hypothesis import settings

pytest_plugins = ["tests.support.cluster_fixtures", "tests.support.prometheus_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go through all the modules and tests
