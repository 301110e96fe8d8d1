"""The models that ship in the package. This module imports no torch."""

import json
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

from clinrel.utils.atomic import write_json
from clinrel.utils.paths import StrPath

WEIGHTS_DIRECTORY = Path(str(files("clinrel.weights")))
MANIFEST_FILE = "bundle.json"
TENSORS_FILE = "bundle.safetensors"


@dataclass(frozen=True)
class BundledModel:
    """A model that ships as heads and a LoRA adapter for an encoder on the Hub.

    Args:
        directory: The location of the bundle's files. Its last component is the model's name.
        language: The ISO 639 code of the text that the model reads.
        encoder: The Hub repository of the encoder.
        revision: The commit of `encoder` that the adapter was trained on.
        encoder_sha256: The digest of `model.safetensors` at that commit.
        encoder_bytes: The size of that file.
        lora_rank: The rank of the adapter.
        added_tokens: The tokens that training added to the encoder's vocabulary, with their ids.
        scores: The relation F1 of the bundled weights, by data set.
    """

    directory: Path
    language: str
    encoder: str
    revision: str
    encoder_sha256: str
    encoder_bytes: int
    lora_rank: int
    added_tokens: dict[str, int]
    scores: dict[str, float]

    @classmethod
    def read_manifest(cls, directory: Path) -> Self:
        """Return the bundle in `directory`."""
        return cls(directory, **json.loads((directory / MANIFEST_FILE).read_bytes()))

    def write_manifest(self) -> None:
        """Write the fields to the bundle's directory."""
        fields = {name: value for name, value in asdict(self).items() if name != "directory"}
        write_json(self.directory / MANIFEST_FILE, fields)

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def labels(self) -> list[str]:
        """The entity types, relation types and attribute names."""
        schema = json.loads((self.directory / "config.json").read_bytes())["schema"]
        return [*schema["entity_types"], *schema["relations"], *schema["attributes"]]

    @property
    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.directory.iterdir())


def list_models() -> list[BundledModel]:
    """List the models that ship in the package.

    Returns:
        The bundled models, sorted by name. `load_model` accepts each `name`.

    Example:
        >>> [(model.name, model.language) for model in list_models()]
        [('tcm', 'zh'), ('trials', 'en'), ('trials-small', 'en')]
    """
    directories = sorted(path.parent for path in WEIGHTS_DIRECTORY.glob(f"*/{MANIFEST_FILE}"))
    return list(map(BundledModel.read_manifest, directories))


def find_bundled_model(name_or_path: StrPath) -> BundledModel | None:
    """Return the bundled model of that name, unless a model directory of that name exists."""
    if Path(name_or_path, "config.json").is_file():
        return None
    return next((model for model in list_models() if model.name == name_or_path), None)
