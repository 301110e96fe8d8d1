"""The correspondence between the entity types of schemas and the concept types of vocabularies."""

import re

_ALIASES = {
    "disease": "diseases disorder diseasedisorder specificdisease diseaseclass condition diagnosis 疾病",
    "symptom": "symptoms signsymptom signorsymptom sign phenotype phenotypicfeature 症状",
    "drug": "drugs chemical chemicals chemicalentity medication medicine 药物",
    "procedure": "procedures therapeuticprocedure",
    "item": "measurement labtest diagnosticprocedure",
    "anatomy": "anatomicalentity biologicalstructure bodypart 部位",
}
_CANONICAL_TYPES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}
# Vocabularies and annotators divide these two differently, so each is a fallback for the other.
SIBLING_TYPES = {"disease": "symptom", "symptom": "disease"}
KNOWN_TYPES = frozenset(_ALIASES)


def get_canonical_type(type_name: str) -> str:
    """Return the name under which `type_name` matches the types of other schemas.

    >>> get_canonical_type("Chemical") == get_canonical_type("Drug")
    True
    """
    key = re.sub(r"[\W_]", "", type_name.casefold())
    return _CANONICAL_TYPES.get(key, key)
