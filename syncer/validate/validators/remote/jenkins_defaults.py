"""Putting back the defaults that a build has left in a multibranch job.

A pipeline declares its parameters anew in each build, and may take a default from that build's
value, as rocMLIR's `weekly` does. Nobody may configure a multibranch project's jobs, so only
another build can change a default back.
"""

import logging
from collections.abc import Mapping

from syncer.config.validators import JenkinsTable
from syncer.errors import ServerError
from syncer.jenkins import Jenkins, JenkinsBuild
from syncer.phrases import assignments

log = logging.getLogger(__name__)


def restore_defaults(server: Jenkins, path: str, ended: JenkinsBuild, table: JenkinsTable) -> None:
    """Start one build with `restore`, if the job's defaults differ. Warn of what stays changed."""
    place = f"{server.url}{path}/"
    try:
        job, builds = server.job(path), server.builds(path)
        defaults = job.parameters if job else {}
        earlier = [build for build in builds if build.number < ended.number]
        kept = {
            name: value
            for name, value in ended.parameters.items()
            if name in table.parameters.keys() - table.restore.keys()
            and defaults.get(name) == value
            and any(build.parameters.get(name, value) != value for build in earlier)
        }
        if kept:
            log.warning(
                "%s now defaults to %s, so later pushes are built with that too. Start a build "
                "there with the usual values. `restore` in the config has syncer do that.",
                place,
                assignments(kept),
            )
        if any(defaults.get(name, value) != value for name, value in table.restore.items()):
            later = [build for build in builds if build.number > ended.number]
            _start_once(server, path, table.restore, later)
    except ServerError as error:
        log.warning(
            "The defaults of %s may still be this build's, and later pushes would be built with "
            "them. Start a build there with %s. %s",
            place,
            assignments(table.restore) or "the usual values",
            error,
        )


def _start_once(
    server: Jenkins, path: str, values: Mapping[str, str], later: list[JenkinsBuild]
) -> None:
    """Start a build with these values, unless one is queued or among the `later` builds."""
    place, words = f"{server.url}{path}/", assignments(values)
    tried = [build for build in later if values.items() <= build.parameters.items()]
    if tried and all(build.result for build in tried):
        log.warning("%s does not default to %s. Start a build there with that.", place, words)
    elif not (tried or any(values.items() <= i.parameters.items() for i in server.queued(path))):
        server.start(path, values, takes_parameters=True)
        log.info("Started a build with %s, to put back the defaults of %s", words, place)
