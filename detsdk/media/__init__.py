"""Pictures and video as files, and drawing on them."""
