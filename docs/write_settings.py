"""Writes settings.md from the settings' own docstrings: python docs/write_settings.py"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from stampede.algorithms import known_algorithms
from stampede.config.base import Section
from stampede.config.guidance import Cloning
from stampede.config.schedule import Within
from stampede.config.schema import Config
from stampede.studies.design import Design

PAGE = Path(__file__).with_name("settings.md")
OPENING = """# Settings

Give a setting as `--set optimizer.lr=3e-4`, or in a TOML file for `--config`:

```toml
env = "breakout"
preset = "a3c"
steps = "10M"

[optimizer]
lr = 3e-4
```

The defaults below hold where the preset says nothing. `stampede presets NAME` prints what a preset sets. `replay` is
for algorithms that use it, and any `imitation` or `refresher` setting turns that part on.
`python docs/write_settings.py` writes this page.

## Schedules

A setting that is marked *scheduled* takes a number, or a schedule in quotes. That is the first value, and then legs of
the form `to VALUE by WHEN`, with commas between. After the last leg the value stays.

```
--set "algorithm.entropy_weight=0.02 to 0 by 500k"
--set "optimizer.lr=0 to 1e-3 by 10k, to 1e-5 by 100% exponential"
--set "returns.gamma=0.98 to 0.995 by 60% saturating"
```

WHEN counts from the start of the run, in steps or in per cent of `horizon`. A leg may end in the name of a curve:

| Curve | What moves evenly |
|---|---|
| `linear`, the default | x |
| `exponential` | ln x, so x moves in equal ratios |
| `saturating` | ln(1 − x). It suits γ, because the agent looks 1 ÷ (1 − γ) steps ahead |
| `inverse` | 1 ÷ x, as for a rate that falls as 1 ÷ steps |

With `follow_budget`, the percentage is the larger of steps ÷ `horizon` and the share of the `steps` or `seconds`
budget that is spent. A short run then goes through the whole schedule. If you resume it with a larger budget, the
schedules go back to where that budget puts them, so the agent learns on. Under a budget in seconds, such a run does
not repeat exactly.
"""


def table(title: str, section: type[Section]) -> str:
    lines = [f"\n## {title}\n", "| Setting | Default | Meaning |", "|---|---|---|"]
    inner = []
    section.model_rebuild()
    for name, field in section.model_fields.items():
        kinds = [kind for kind in (field.annotation, *get_args(field.annotation)) if isinstance(kind, type)]
        if any(issubclass(kind, Section) for kind in kinds):
            inner.append(table(f"`{name}`", kinds[0]))
            continue
        default = "" if field.is_required() or field.default is None else f"`{json.dumps(field.default, default=str)}`"
        meaning = " ".join((field.description or "").split()).replace("|", "\\|")
        if get_origin(field.annotation) is Literal:
            meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
        if any(isinstance(mark, Within) for mark in field.metadata):
            meaning += " [Scheduled](#schedules)."
        lines.append(f"| `{name}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n" + "".join(inner)


def page() -> str:
    algorithms = [
        table(f'`algorithm`, with `name = "{name}"`', kind.Settings) for name, kind in known_algorithms().items()
    ]
    others = table("`stampede pretrain`", Cloning), table("A study file", Design)
    return "".join([OPENING, table("The run", Config), *algorithms, *others])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
