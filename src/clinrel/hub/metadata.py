"""Offline validation of the card metadata that the Hub checks at upload."""

import difflib
import re

from clinrel.modeling.documents import ClinrelError

# The identifiers at https://huggingface.co/docs/hub/repositories-licenses. The client library has no such list.
_LICENSES = re.findall(
    r"\S+",
    """
    apache-2.0 mit openrail bigscience-openrail-m creativeml-openrail-m bigscience-bloom-rail-1.0 bigcode-openrail-m
    afl-3.0 artistic-2.0 bsl-1.0 bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear c-uda cc cc0-1.0 cc-by-2.0 cc-by-2.5
    cc-by-3.0 cc-by-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nd-4.0 cc-by-nc-nd-3.0
    cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cdla-sharing-1.0 cdla-permissive-1.0
    cdla-permissive-2.0 wtfpl ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 eupl-1.2 agpl-3.0 gfdl gpl gpl-2.0 gpl-3.0
    lgpl lgpl-2.1 lgpl-3.0 isc h-research intel-research lppl-1.3c ms-pl apple-ascl apple-amlr mpl-2.0 odc-by odbl
    openmdw-1.0 openrail++ osl-3.0 postgresql ofl-1.1 ncsa unlicense zlib pddl lgpl-lr deepfloyd-if-license
    fair-noncommercial-research-license llama2 llama3 llama3.1 llama3.2 llama3.3 llama4 gemma unknown other
    """,
)


def normalize_license(license: str) -> str:
    """Return the Hub identifier of `license`, or raise if the Hub has none."""
    identifier = license.strip().lower()
    if identifier not in _LICENSES:
        suggestion = next(iter(difflib.get_close_matches(identifier, _LICENSES, 1)), "apache-2.0")
        raise ClinrelError(
            f'`license` is {license}, which is not a Hub license identifier; use {suggestion} or "other"'
        )
    return identifier


def check_language(language: str | None) -> None:
    """Raise unless the Hub accepts `language`."""
    if language and not re.fullmatch("[a-z]{2,3}|code|multilingual", language):
        raise ClinrelError(f"`language` is {language}; the Hub expects a lowercase ISO 639 code, such as en or zh")
