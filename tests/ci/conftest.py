import pytest

from tests.beds.git import Repo
from tests.forge import FakeForge
from tests.jobs.conftest import jobs  # noqa: F401


@pytest.fixture
def hooks(jobs, tmp_path):  # noqa: F811
    from tests.ci.hooked import Hooks

    with FakeForge(Repo(tmp_path / "widgets.git")) as forge:
        hooks = Hooks(jobs, forge)
        yield hooks
        hooks.close()
