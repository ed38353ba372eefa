"""Renders a chat template with Jinja2, set up as transformers sets it up.

Standard input has {"template", "contexts"}. The output is a list of prompts, with null for each that raised.
"""

import json
import re
import sys
from datetime import date
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

# The date that edgeval shows to templates.
TODAY = date(2026, 1, 15)


def refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def render(template: jinja2.Template, context: dict[str, Any]) -> str | None:
    try:
        return template.render(**context, raise_exception=refuse, strftime_now=TODAY.strftime)
    except (jinja2.TemplateError, TypeError):
        return None


def main() -> None:
    asked = json.load(sys.stdin)
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    # transformers' own tag only marks text for training.
    source = re.sub(r"(\{%-? )generation( -?%\})", r"\1if true\2", asked["template"])
    source = re.sub(r"(\{%-? )endgeneration( -?%\})", r"\1endif\2", source)
    template = environment.from_string(source)
    json.dump([render(template, context) for context in asked["contexts"]], sys.stdout)


if __name__ == "__main__":
    main()
