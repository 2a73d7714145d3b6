"""Runs over a folder and can be restarted: python examples/large_job.py FOLDER RESULTS.jsonl [DASK SCHEDULER]"""

import sys
from pathlib import Path

from detsdk import Detector, ResultFile, detect_many

if __name__ == "__main__":  # the workers import this file
    folder, output, *scheduler = sys.argv[1:]
    spread = {"scheduler": scheduler[0]} if scheduler else {"workers": 2}
    detector = Detector.pretrained("face-starter")
    with ResultFile(output, detector, resume=True) as results:
        waiting = (path for path in Path(folder).rglob("*.jpg") if not results.is_done(path))
        for result in detect_many(detector, waiting, **spread):
            results.write(result.to_dict())
            print(result.source, result.error or f"{len(result.detections)} faces")
