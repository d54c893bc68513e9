"""A benchmark's command line, with its module's docstring as the help."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path


def parser_for(doc: str | None, *paths: str) -> ArgumentParser:
    parser = ArgumentParser(description=doc, formatter_class=RawDescriptionHelpFormatter)
    for name in paths:
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    return parser
