"""The text of each generated file."""

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.generate.overview import overview
from grafana.generate.rules import rule_file
from grafana.generate.session import session
from grafana.generate.thresholds import Thresholds

NOTICE = "# Written by `python -m grafana.generate`. Thresholds are in generate/thresholds.py.\n"


class _RuleDumper(yaml.SafeDumper):
    """Keeps the lines of an expression as they are."""


_RuleDumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, style="|" if "\n" in text else None
    ),
)


def generated_files(limits: Thresholds) -> dict[str, str]:
    """By path under grafana/."""
    rules = yaml.dump(rule_file(limits), Dumper=_RuleDumper, sort_keys=False, width=1000)
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {
        "alerts/prefixcache.yaml": NOTICE + rules,
        "dashboards/overview.json": encoder.encode(overview().build()) + "\n",
        "dashboards/session.json": encoder.encode(session().build()) + "\n",
    }
