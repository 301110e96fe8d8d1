"""Registry fields of the trials that support an edge."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from clinrel.linking.names import normalize_name
from clinrel.modeling.documents import Document

_REGISTRY_ID = re.compile(r"NCT\d{8}(?!\d)")


class Trial(NamedTuple):
    id: str
    phases: tuple[str, ...] = ()
    status: str | None = None
    start_year: int | None = None
    enrollment: int | None = None
    sponsor: str | None = None

    def get_url(self) -> str | None:
        """Return the address of the trial's registry page."""
        return f"https://clinicaltrials.gov/study/{self.id}" if _REGISTRY_ID.fullmatch(self.id) else None

    def get_phase_numbers(self) -> list[int]:
        """Return the phases as ascending numbers. Early phase 1 is 0."""
        return sorted(
            {0 if "EARLY" in phase.upper() else int(n) for phase in self.phases for n in re.findall(r"\d", phase)}
        )


@dataclass(frozen=True)
class TrialFilter:
    """Conditions on the trial that a document describes. A document without a required field does not match.

    Args:
        phases: Phase numbers, of which the trial must have one. A phase 2/3 trial has both; early phase 1 is 0.
        statuses: Registry statuses such as `"completed"`, of which the trial must have one.
        min_year: The earliest start year.
        max_year: The latest start year.
        min_enrollment: The minimum number of participants.
        sponsor: Text that the sponsor's name contains, ignoring case.

    Example:
        >>> TrialFilter(phases=[3]).matches(Trial("NCT00000001", phases=("PHASE2", "PHASE3")))
        True
    """

    phases: Collection[int] = ()
    statuses: Collection[str] = ()
    min_year: int | None = None
    max_year: int | None = None
    min_enrollment: int | None = None
    sponsor: str | None = None

    def matches(self, trial: Trial | None) -> bool:
        """Return whether `trial` meets every condition."""
        trial = trial or Trial("")
        statuses = [self.statuses] if isinstance(self.statuses, str) else self.statuses
        return (
            (not self.phases or not set(self.phases).isdisjoint(trial.get_phase_numbers()))
            and (not statuses or _normalize_status(trial.status or "") in map(_normalize_status, statuses))
            and _is_in_range(trial.start_year, self.min_year, self.max_year)
            and _is_in_range(trial.enrollment, self.min_enrollment, None)
            and (self.sponsor or "").casefold() in (trial.sponsor or "").casefold()
        )


def read_trial(document: Document) -> Trial | None:
    """Return the trial in `meta["trial"]`, or one without fields if the document's id is a registry id."""
    fields = document.get("meta", {}).get("trial")
    if not isinstance(fields, dict) or not fields.get("id"):
        return Trial(match[0]) if (match := _REGISTRY_ID.match(document["id"])) else None
    phases = fields.get("phases") or []
    return Trial(
        normalize_name(str(fields["id"])),
        tuple(normalize_name(str(phase)) for phase in (phases if isinstance(phases, list) else [phases])),
        normalize_name(str(fields.get("status") or "")) or None,
        _parse_count(fields.get("start_year")),
        _parse_count(fields.get("enrollment")),
        normalize_name(str(fields.get("sponsor") or "")) or None,
    )


def summarize_trials(trials: Iterable[Trial]) -> dict[str, Any]:
    """Return the trial fields of an edge. `enrollment` is the sum; a field that no trial has is None or empty."""
    unique = sorted({trial.id: trial for trial in trials}.values(), key=lambda trial: trial.id)
    years = [trial.start_year for trial in unique if trial.start_year is not None]
    enrollments = [trial.enrollment for trial in unique if trial.enrollment is not None]
    return {
        "trials": unique,
        "max_phase": max((number for trial in unique for number in trial.get_phase_numbers()), default=None),
        "first_year": min(years, default=None),
        "last_year": max(years, default=None),
        "enrollment": sum(enrollments) if enrollments else None,
        "phases": sorted({phase for trial in unique for phase in trial.phases}),
        "statuses": sorted({trial.status for trial in unique if trial.status}),
        "sponsors": sorted({trial.sponsor for trial in unique if trial.sponsor}),
    }


def _normalize_status(status: str) -> str:
    return re.sub(r"[\W_]", "", status.casefold())


def _is_in_range(value: int | None, minimum: int | None, maximum: int | None) -> bool:
    if value is None:
        return minimum is None and maximum is None
    return (minimum is None or value >= minimum) and (maximum is None or value <= maximum)


def _parse_count(value: object) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"([0-9]{1,12})(?:\.0)?", str(value))) else None
