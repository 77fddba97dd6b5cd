import pytest
from PIL import Image


@pytest.fixture
def save_image(tmp_path):
    """A function that saves an array as the image `tmp_path / name`, and returns that path."""

    def write_file(name, pixels, **pillow_options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, **pillow_options)
        return path

    return write_file
