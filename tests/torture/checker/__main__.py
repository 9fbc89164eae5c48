"""Checks the history that a run has kept: DIR [--kafka]"""

import sys
from pathlib import Path

from torture.checker import check
from torture.checker.report import report
from torture.history import Reader

match sys.argv[1:]:
    case [name, *flags] if flags in ([], ["--kafka"]) and (Path(name) / "history").is_dir():
        try:
            result = check(Reader(Path(name) / "history").read(), is_kafka=bool(flags))
        except ValueError as error:
            sys.exit(str(error))
        print(report(result, Path(name)))
        sys.exit(1 if result.anomalies else 0)
    case _:
        sys.exit("expected the directory of a run, which has a directory named history in it, and perhaps --kafka")
