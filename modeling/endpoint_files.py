"""The files with which Hugging Face Inference Endpoints run a pushed model."""

_HANDLER = '''\
"""The custom handler of Hugging Face Inference Endpoints."""

import torch
import transformers


class EndpointHandler:
    def __init__(self, path=""):
        model = transformers.AutoModel.from_pretrained(path, trust_remote_code=True)
        self.model = model.to("cuda" if torch.cuda.is_available() else "cpu")

    def __call__(self, data):
        """Return a document for `inputs`, or a list for a list. `parameters` may set the two options below."""
        parameters = data.get("parameters") or {}
        return self.model.extract(
            data.get("inputs"),
            threshold=parameters.get("threshold"),
            given_entities=bool(parameters.get("given_entities")),
        )
'''

ENDPOINT_FILES = {
    "handler.py": _HANDLER.encode(),
    "requirements.txt": b"pytorch-crf>=0.7.2\ntransformers>=5.17,<6\n",
}
