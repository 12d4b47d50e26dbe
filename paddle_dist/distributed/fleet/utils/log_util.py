"""The logger that Paddle's libraries write to."""

import logging

logger = logging.getLogger("paddle_dist.fleet")


def set_log_level(level: int | str) -> None:
    logger.setLevel(level.upper() if isinstance(level, str) else level)
