"""Rewrites the generated files: `python -m grafana.generate`, from the repository's root."""

from pathlib import Path

from grafana.generate.files import generated_files
from grafana.generate.thresholds import Thresholds

for name, text in generated_files(Thresholds()).items():
    path = Path(__file__).parent.parent / name
    path.write_text(text, encoding="utf-8")
    print(path)
