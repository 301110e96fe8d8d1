"""Data augmentation: entity swaps, and symptom lists rewritten as denials or as look-alikes of denials."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, pairwise

from clinrel.modeling.documents import Attribute, Document, Entity, get_extent, make_entity
from clinrel.modeling.findings import Roles
from clinrel.modeling.words import UNSPACED

type Edit = tuple[int, int, str]  # start, end, new text
type SwapClass = tuple[str, frozenset[tuple[str, ...]]]  # an entity type, and the entity's roles in relations

_CLAUSE = re.compile(r"[^，,。.；;：:\n]+")
_JOINERS = re.compile(r"(?:[、及和或与\s]|\band\b|\bor\b)*")
_UNSPACED_JOINERS = ("、", "、", "、", "及", "或", "")
_SPACED_JOINERS = (", ", " or ")
_JOINING_PROBABILITY = 0.6
_DENYING_PROBABILITY = 0.6


def apply_edits(document: Document, edits: Sequence[Edit]) -> Document:
    """Return an edited copy with shifted offsets. An edit replaces a whole entity, or text outside any entity."""
    edits = sorted(edits)
    text = document["text"]
    for start, end, new in reversed(edits):
        text = text[:start] + new + text[end:]

    def shift_offset(offset: int, is_end: bool) -> int:
        # Text that is inserted at an entity's edge stays outside it.
        before = [edit for edit in edits if edit[1] <= offset and not (is_end and edit[0] == offset)]
        return offset + sum(len(new) - (end - start) for start, end, new in before)

    entities = []
    for entity in document["entities"]:
        offsets = [(shift_offset(start, False), shift_offset(end, True)) for start, end in entity["offsets"]]
        entities.append(make_entity(entity["id"], entity["type"], offsets, text))
        entities[-1]["attributes"] = entity["attributes"]
    return {**document, "text": text, "entities": entities}


class EntitySwap:
    """Replaces entities with others of their class, so that the model learns to infer a type from the context."""

    def __init__(self, corpus: Sequence[Document], rate: float, by_relations: bool = False) -> None:
        self.rate, self.by_relations = rate, by_relations
        names: defaultdict[SwapClass, set[str]] = defaultdict(set)
        for document in corpus:
            classes = self._classify_entities(document)
            for entity in document["entities"]:
                if len(entity["offsets"]) == 1:
                    names[classes[entity["id"]]].add(entity["text"])
        self.names = {key: sorted(texts) for key, texts in names.items()}

    def __call__(self, document: Document, rng: random.Random) -> Document:
        classes = self._classify_entities(document)
        overlapping = {
            entity["id"]
            for pair in combinations(document["entities"], 2)
            if get_extent(pair[0])[0] < get_extent(pair[1])[1] and get_extent(pair[1])[0] < get_extent(pair[0])[1]
            for entity in pair
        }
        edits = [
            # A window can cut off a relation, and so produce a class that no whole document has.
            (*get_extent(entity), rng.choice(self.names.get(classes[entity["id"]], [entity["text"]])))
            for entity in document["entities"]
            if len(entity["offsets"]) == 1 and entity["id"] not in overlapping and rng.random() < self.rate
        ]
        return apply_edits(document, edits)

    def _classify_entities(self, document: Document) -> dict[str, SwapClass]:
        """With `by_relations`, 痛 in 头痛 can be replaced by 晕, which also has an area, but not by 失眠."""
        ends: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)
        if self.by_relations:
            entities = {entity["id"]: entity for entity in document["entities"]}
            for relation in document["relations"]:
                # A degree such as 减轻 determines an attribute of its symptom, so 加重 must not replace it.
                values = sorted(attribute["value"] for attribute in entities[relation["tail"]]["attributes"])
                ends[relation["head"]].add((relation["type"], "head", *values))
                ends[relation["tail"]].add((relation["type"], "tail"))
        return {entity["id"]: (entity["type"], frozenset(ends[entity["id"]])) for entity in document["entities"]}


class Denial:
    """Wraps clauses that are nothing but lists of symptoms in a pattern that denies them, or only seems to."""

    def __init__(
        self, roles: Roles, mark: Attribute, denials: Sequence[str], non_denials: Sequence[str], rate: float
    ) -> None:
        self.roles, self.mark, self.denials, self.non_denials, self.rate = roles, mark, denials, non_denials, rate
        # "no {}" tells us that a clause with "no" in its symptom would come out as a double negative.
        self.cues = {pattern.replace("{}", "").strip() for pattern in denials}

    def __call__(self, document: Document, rng: random.Random) -> Document:
        edits: list[Edit] = []
        denied = set()
        for clauses in self._choose_lists(document, rng):
            entities = [entity for clause in clauses for entity in clause]
            symptoms = [entity for entity in entities if entity["type"] in self.roles.symptom]
            denies = not self.non_denials or rng.random() < _DENYING_PROBABILITY
            before, after = rng.choice(self.denials if denies else self.non_denials).split("{}")
            start, end = get_extent(*entities)
            unspaced = bool(re.match(f"[{UNSPACED}]", document["text"][start]))
            # A Chinese cue can also stand between the area and its symptom, as in 腹部无压痛.
            if unspaced and len(clauses) == 1 and rng.random() < 0.5:
                start = get_extent(*symptoms)[0]
            edits += [(start, start, before), (end, end, after)]
            for left, right in pairwise(clauses):
                joiner = rng.choice(_UNSPACED_JOINERS if unspaced else _SPACED_JOINERS)
                edits.append((get_extent(*left)[1], get_extent(*right)[0], joiner))
            denied |= {symptom["id"] for symptom in symptoms if denies}
        rewritten = apply_edits(document, edits)
        for entity in rewritten["entities"]:
            if entity["id"] in denied:
                entity["attributes"] = [self.mark]
        return rewritten

    def _choose_lists(self, document: Document, rng: random.Random) -> list[list[list[Entity]]]:
        """Runs of neighbouring clauses, each clause as its entities. A run will be joined into one long list."""
        text, runs, run_end = document["text"], list[list[list[Entity]]](), -2
        for clause in _CLAUSE.finditer(text):
            inside = [item for item in document["entities"] if clause.start() <= get_extent(item)[0] < clause.end()]
            if not self._is_plain_list(text, clause.span(), inside):
                continue
            if clause.start() == run_end + 1 and text[run_end] in "，," and rng.random() < _JOINING_PROBABILITY:
                runs[-1].append(inside)
            elif rng.random() < self.rate:
                runs.append([inside])
            else:
                continue
            run_end = clause.end()
        return runs

    def _is_plain_list(self, text: str, clause: tuple[int, int], entities: list[Entity]) -> bool:
        types = {entity["type"] for entity in entities}
        if types.isdisjoint(self.roles.symptom) or not types <= {*self.roles.symptom, *self.roles.body}:
            return False
        if any(entity["attributes"] or any(cue in entity["text"] for cue in self.cues) for entity in entities):
            return False
        covered = {offset for entity in entities for start, end in entity["offsets"] for offset in range(start, end)}
        rest = "".join(" " if offset in covered else text[offset] for offset in range(*clause))
        return max(covered) < clause[1] and bool(_JOINERS.fullmatch(rest))
