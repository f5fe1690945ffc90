"""The transport's `PATH<tab>LINE` answers."""

from parsers.errors import NotThisTool


def parse(text: str) -> dict[str, str]:
    """Each path's lines, unaltered and joined by newlines. A last line without its newline was cut, and is left out."""
    contents: dict[str, str] = {}
    more: dict[str, list[str]] = {}
    for line in text.split("\n")[:-1]:
        path, tab, content = line.partition("\t")
        if path in contents and tab:
            more.setdefault(path, [contents[path]]).append(content)
        elif path and tab:
            contents[path] = content
    if not contents and text.strip() and "\t" not in text:
        raise NotThisTool("a file read")
    return contents | {path: "\n".join(lines) for path, lines in more.items()}
