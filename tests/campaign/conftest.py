import pytest

from tests.campaign.project import Project
from tests.tuning.toy import write_toy


@pytest.fixture
def project(tmp_path):
    project = Project.create(tmp_path)
    write_toy(project.root / "tuning_specs")
    project.add_matrix("first.mtx", 40)
    return project
