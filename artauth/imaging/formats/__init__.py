"""One module for each file format that needs more than a call to libvips or Pillow."""
