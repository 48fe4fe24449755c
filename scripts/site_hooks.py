"""MkDocs hooks that lay the site out as the repository is, so that the same links work in both."""

import re
from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]


def on_files(files, config):
    """The theme's files, the README, all of docs/, and whatever else in the repository they link to."""
    wanted = {ROOT / "README.md", *(ROOT / "docs").rglob("*")}
    for page in [path for path in wanted if path.suffix == ".md"]:
        targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
        wanted.update((page.parent / target).resolve() for target in targets)
    ours = [
        File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in sorted(wanted)
        if path.is_file()
    ]
    return Files([*ours, *(file for file in files if file.src_dir != config.docs_dir)])
