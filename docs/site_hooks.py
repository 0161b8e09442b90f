"""MkDocs's hooks, which put the README, the changelog and the examples in the site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    sources = {"index.md": ROOT / "README.md", "CHANGELOG.md": ROOT / "CHANGELOG.md"}
    sources |= {f"examples/{file.name}": file for file in (ROOT / "examples").iterdir() if file.is_file()}
    for name, source in sources.items():
        files.append(File.generated(config, name, abs_src_path=str(source)))
    return files


def on_page_markdown(markdown, **_):
    """Links are written for the repository, where the pages lie in docs/."""
    return markdown.replace("](../README.md", "](index.md").replace("](../", "](").replace("](docs/", "](")
