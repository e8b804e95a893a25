"""Gives the site the repository's layout, so that one relative link works in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, set_exclusions

_PUBLISHED_PATTERNS = (
    *("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "CITATION.cff", "LICENSE"),
    *("docs/*.md", "docs/images/*", "configs/*/README.md", "configs/**/*.py"),
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Replace the files of ``docs_dir`` with the published files of the repository."""
    root = Path(config.docs_dir).parent
    theme_files = [file for file in files if file.src_dir != config.docs_dir]
    published_files = [
        File(str(path.relative_to(root)), str(root), config.site_dir, config.use_directory_urls)
        for pattern in _PUBLISHED_PATTERNS
        for path in sorted(root.glob(pattern))
    ]
    set_exclusions(published_files, config)
    return Files([*theme_files, *published_files])


def on_page_content(html: str, **context: object) -> str:
    """Remove the Sphinx roles of docstrings, such as ``:class:``, which Markdown shows as text."""
    return re.sub(r":(?:attr|class|data|func|meth|mod):<code>~?", "<code>", html)
