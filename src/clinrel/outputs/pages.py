"""Self-contained HTML pages, rendered from the templates in a package's `assets` directory.

A template extends `base.jinja` and fills its blocks `title`, `style`, `body` and `script`. `{{ inline("x.js") }}`
inserts an asset verbatim, and `{{ data|tojson }}` is safe inside a script element.
"""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from clinrel.modeling.parsing import replace_surrogates
from clinrel.utils.atomic import open_atomic
from clinrel.utils.paths import StrPath


def write_page(path: StrPath, package: str, name: str, /, **context: object) -> None:
    """Render `assets/NAME.jinja` of `package` to `path` atomically. Iterators in `context` are consumed lazily."""
    template = _get_environment(package).get_template(f"{name}.jinja")
    with open_atomic(path) as file:
        file.writelines(map(replace_surrogates, template.generate(context)))


@cache
def _get_environment(package: str) -> Environment:
    loader = ChoiceLoader([PackageLoader(package, "assets"), PackageLoader("clinrel.outputs", "assets")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals["inline"] = lambda asset: Markup(loader.get_source(environment, asset)[0])
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment
