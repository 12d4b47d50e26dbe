"""A distributed-training-first deep learning framework with PaddlePaddle's API."""

# In a clone, this folder shadows the installed package, which is where the compiled core is.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)

from paddle_dist import version

__version__ = version.full_version
__git_commit__ = version.commit
