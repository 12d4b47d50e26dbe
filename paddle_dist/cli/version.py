"""Show the version of this build and of the libraries that it finds."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> int:
    import json

    from paddle_dist import version

    if options.json:
        print(json.dumps(version.report(), indent=2))
    else:
        version.show()
    return 0
