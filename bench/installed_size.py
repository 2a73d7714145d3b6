"""python installed_size.py REQUIREMENT...: the megabytes that they take here, with all that they depend on."""

import sys
from importlib import metadata

from packaging.requirements import Requirement

pending, seen, files = [Requirement(text) for text in sys.argv[1:]], set(), set()
while pending:
    wanted = pending.pop()
    if (key := (wanted.name.lower(), *sorted(wanted.extras))) not in seen:
        seen.add(key)
        package = metadata.distribution(wanted.name)
        files.update(file.locate() for file in package.files or () if file.suffix != ".pyc")
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or any(
                needed.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)
            ):
                pending.append(needed)
print(round(sum(file.stat().st_size for file in files if file.is_file()) / 1e6))
