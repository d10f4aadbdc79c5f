"""Reading the JUnit file that a command wrote."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, iterparse

from syncer.process import Excerpt
from syncer.validate.executor import BROKEN_MACHINE
from syncer.validate.results import Level, Result, Status
from syncer.validate.validator import Job


def read_junit(path: Path, job: Job, level: Level) -> tuple[list[Result], str | None]:
    """A result for each test, and what is wrong with the file, if anything."""
    tests, declared = [], 0
    try:
        for _, element in iterparse(path):
            if element.tag == "testcase":
                tests.append(_result(element, job, level))
                element.clear()
            elif element.tag == "testsuite":
                counts = (element.get(key, "") for key in ("failures", "errors"))
                declared += sum(int(number[:9]) for number in counts if number.isdecimal())
                declared += len(element.findall("error"))
    except OSError:
        return [], "it wrote no JUnit file"
    except (ParseError, LookupError, ValueError) as error:
        return [], f"its JUnit file is not XML ({error})"
    if declared and not any(test.status in (Status.FAILED, Status.ERROR) for test in tests):
        return tests, "its JUnit file counts failures outside any test"
    return tests, None if tests else "its JUnit file holds no test"


def _result(test: Element, job: Job, level: Level) -> Result:
    name = "::".join(filter(None, (test.get("classname"), test.get("name")))) or "unnamed"
    faults = [child for child in test if child.tag in ("failure", "error")]
    status, detail, log = Status.PASSED, "", Excerpt()
    if faults:
        output = [child for child in test if child.tag.startswith("system-")]
        for part in (*output, *faults):
            log.feed(f"{part.text or part.get('message', '')}\n".encode())
        status, detail = Status.FAILED, faults[0].get("message") or "the test failed"
        if sign := re.search(BROKEN_MACHINE, f"{detail}\n{log}"):
            status, detail = Status.ERROR, f"the machine is broken: {sign[0]}"
    # GoogleTest and CTest mark a test that did not run with an attribute.
    elif test.find("skipped") is not None or test.get("status") in ("notrun", "disabled"):
        status, detail = Status.NOT_APPLICABLE, "skipped"
    reached = level if status is Status.PASSED else None
    summary = detail.partition("\n")[0][:200]
    return Result(job.validator, job.arch, name, status, reached, summary, None, job.case, str(log))
