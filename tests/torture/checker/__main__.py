"""Checks the history that a run has kept: FOLDER [--kafka]"""

import sys
from pathlib import Path

from checker import check
from checker.report import report
from history import Reader

match sys.argv[1:]:
    case [name, *flags] if flags in ([], ["--kafka"]) and (Path(name) / "history").is_dir():
        try:
            verdict = check(Reader(Path(name) / "history").read(), is_kafka=bool(flags))
        except ValueError as error:
            sys.exit(str(error))
        print(report(verdict, Path(name)))
        sys.exit(1 if verdict.anomalies else 0)
    case _:
        sys.exit("expected the folder of a run, which has a folder named history in it, and perhaps --kafka")
