"""Rendering of self-contained HTML reports. Each template extends `base.html`, and every value is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_template(template_name: str, **values: Any) -> str:
    loader = PackageLoader("reshelf.evaluation.reporting")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template(template_name).render(values)
