"""From the commits that were named to those that should be picked."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from syncer.fork.standing import stale_picks, standing
from syncer.fork.survey import Survey
from syncer.git.objects import ObjectId, short
from syncer.pick.plan import Fix, Options
from syncer.upstream.chains import Chain
from syncer.upstream.refs import PullRef, Ref
from syncer.upstream.resolve import Target

log = logging.getLogger(__name__)


def select(survey: Survey, refs: Sequence[Ref], options: Options) -> tuple[list[Target], list[Fix]]:
    """The series in upstream order, and the follow-ups to it that it leaves out."""
    named = survey.resolver.resolve(refs)
    by_number = {ref.number for ref in refs if isinstance(ref, PullRef)}
    chains = survey.follow([target.commit for target in named], "picks")
    commits = {target.commit for target in named}
    chosen: dict[ObjectId, Target] = {}
    for target in named:
        for chain in chains.holding(target.commit):
            exact = options.allow_reverted and not (chain.live and target.pr in by_number)
            for found in _members(survey, chain, target, commits, exact):
                if found.refusal or found.commit not in chosen:
                    chosen[found.commit] = found
    # A revert of several changes also takes out others that the fork holds. They come back too.
    for commit in [commit for commit in chosen if commit not in commits]:
        for chain in chains.holding(commit):
            if commit not in chain.versions and standing(survey, chain).held:
                if chain.live:
                    chosen = {found.commit: found for found in _up_to_date(survey, chain)} | chosen
                else:
                    log.warning(
                        "%s also reverts %s, which the fork holds.",
                        *map(short, (commit, chain.commits[0])),
                    )
    series, fixes = with_fixes(survey, list(chosen.values()), options)
    return _replacing_unmerged(survey, in_order(survey, series)), fixes


def with_fixes(
    survey: Survey, targets: Sequence[Target], options: Options
) -> tuple[list[Target], list[Fix]]:
    """The targets with their follow-ups if those are wanted, and the follow-ups left out."""
    chosen = {target.commit: target for target in targets}
    fixes = missing_fixes(survey, [c for c in chosen if _is_version(survey, c)], chosen)
    if not options.with_fixes:
        return list(targets), fixes
    for fix in fixes:
        for found in _up_to_date(survey, survey.chains.holding(fix.commit)[0]):
            chosen.setdefault(found.commit, replace(found, note=found.note or fix.relation))
    return list(chosen.values()), []


def in_order(survey: Survey, targets: Sequence[Target]) -> list[Target]:
    position = survey.space.upstream.graph.position
    return sorted(targets, key=lambda target: position.get(target.commit, len(position)))


def missing_fixes(
    survey: Survey, commits: Sequence[ObjectId], taken: Collection[ObjectId] = ()
) -> list[Fix]:
    """The follow-ups to these commits that the fork lacks."""
    found = [item for item in survey.chains.follow_ups(commits) if item.commit not in taken]
    survey.space.patches.load(item.commit for item in found)
    fixes = []
    for item in found:
        # Without what it follows, a partial revert changes nothing and would seem to be there.
        wanted, followed = survey.wanted(item.commit), survey.wanted(item.follows)
        if not (survey.presence.of(followed).present and survey.presence.of(wanted).present):
            about = (item.commit, wanted.pr, wanted.commit.subject)
            fixes.append(Fix(*about, item.follows, item.is_partial_revert))
    return fixes


def _is_version(survey: Survey, commit: ObjectId) -> bool:
    return any(commit in chain.versions for chain in survey.chains.holding(commit))


def _members(
    survey: Survey, chain: Chain, target: Target, named: set[ObjectId], exact: bool
) -> list[Target]:
    asked = [link for link in chain.links if link.commit in named]
    last = asked[-1]
    if exact or len(chain.links) == 1 or last.role == "revert":
        return [target]
    if chain.live is None:
        revert = short(chain.commits[-1])
        refusal = f"upstream reverted it in {revert}. Pass --allow-reverted to pick it anyway"
        if standing(survey, chain).held:
            refusal = f"upstream reverted it. The fork holds it: `syncer pick {revert}` undoes that"
        return [replace(target, refusal=refusal) if target.commit == last.commit else target]
    if any(link.role == "revert" for link in asked):
        # A range that holds a change and its revert is followed commit by commit.
        return [target, *(_link(survey, chain, commit) for commit in chain.after(last.commit))]
    if last.commit == chain.live == target.commit and not standing(survey, chain).held:
        return [target]
    return [replace(found, instead_of=target.commit) for found in _up_to_date(survey, chain)]


def _up_to_date(survey: Survey, chain: Chain) -> list[Target]:
    """The live version, or upstream's own way to it from the version that the fork holds."""
    held = standing(survey, chain).held if len(chain.links) > 1 else None
    commits = chain.after(held) if held else chain.commits[-1:]
    return [_link(survey, chain, commit) for commit in commits]


def _link(survey: Survey, chain: Chain, commit: ObjectId) -> Target:
    citations, landing = survey.chains.citations, chain.commits[0]
    name = f"#{citations.pr(landing)}" if citations.pr(landing) else short(landing)
    if commit == landing:
        note = ""
    elif commit == chain.live:
        note = f"the live version of {name}, which upstream reverted and relanded"
    else:
        note = f"on the way to the live version of {name}"
    return Target(commit, citations.pr(commit), note=note)


def _replacing_unmerged(survey: Survey, series: list[Target]) -> list[Target]:
    """Before a PR's commits, undo the picks that were made from an earlier head of it."""
    for pr in dict.fromkeys(_pull_of(survey, target) for target in series):
        own = [target for target in series if _pull_of(survey, target) == pr]
        stale = stale_picks(survey, pr, [target.commit for target in own])[::-1] if pr else []
        if not stale:
            continue
        patches = [survey.space.patches.patch(target.commit) for target in own]
        if survey.net_effect([*(pick.patch.reversed() for pick in stale), *patches]) is False:
            same = f"already picked before it changed, as {short(stale[0].commit.id)}"
            series = [replace(target, skip=same) if target in own else target for target in series]
        else:
            why = f"undoes the pick of an earlier head of #{pr}"
            undos = [Target(p.sources[-1], pr, note=why, undoes=p.commit.id) for p in stale]
            at = series.index(own[0])
            series = [*series[:at], *undos, *series[at:]]
    return series


def _pull_of(survey: Survey, target: Target) -> int | None:
    """The PR that a target stands for, which for a reland is the one that was asked for."""
    return survey.chains.citations.pr(target.instead_of) if target.instead_of else target.pr
