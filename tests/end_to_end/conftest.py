import subprocess

import pytest


@pytest.fixture(scope="session")
def corpus(outside_data, tmp_path_factory):
    """The OpenSearch documentation, unpacked."""
    folder = tmp_path_factory.mktemp("corpus")
    archive = outside_data / "corpus" / "opensearch-docs.tar.xz"
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder / "opensearch-docs"
