import sys

from paddle_dist.cli import main

sys.exit(main())
