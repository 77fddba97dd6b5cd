import pytest

from tests.support import write_artist_dataset


@pytest.fixture(scope="session")
def unseen_dataset(tmp_path_factory):
    """Six more images by each artist of `three_artist_dataset`."""
    return write_artist_dataset(tmp_path_factory.mktemp("unseen"), 18, first_seed=900)
