"""Records real Spark's answers to `programs.py`, with the Python of `../spark/requirements.txt`."""

import json
import sys
import tempfile
from pathlib import Path

from programs import PRELUDE, PROGRAMS, answer

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))
from spark.record import start  # noqa: E402

with tempfile.TemporaryDirectory() as warehouse, start(warehouse) as spark:
    scope = {"spark": spark}
    exec(PRELUDE + "a, b = inputs()", scope)
    frames = {program: eval(program, scope) for program in PROGRAMS}
    answers = {program: answer(frame.columns, frame.collect()) for program, frame in frames.items()}
(HERE / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
