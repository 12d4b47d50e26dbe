# The module itself is written by cmake/build_info.py.
version: str
commit: str
is_tagged: bool
