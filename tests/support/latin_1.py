"""The locale in which Bazel 7 takes paths that are not ASCII. Few machines have it installed."""

import subprocess

_CHARACTERS = "".join(f"<U{code:04X}> /x{code:02x}\n" for code in range(256))
_CHARMAP = f"<code_set_name> ISO-8859-1\n<escape_char> /\nCHARMAP\n{_CHARACTERS}END CHARMAP\n"
# The other categories may be left out.
_LOCALE = "LC_COLLATE\norder_start forward\nUNDEFINED\norder_end\nEND LC_COLLATE\n"


def install_latin_1(directory):
    """Returns the value for LOCPATH."""
    directory.mkdir()
    (directory / "charmap").write_text(_CHARMAP)
    (directory / "source").write_text(_LOCALE)
    locale = directory / "en_US.ISO-8859-1"
    # It exits with 1 for the categories that are missing.
    subprocess.run(
        ["localedef", "--force", "--quiet", "-f", "./charmap", "-i", "./source", locale],
        cwd=directory,
        check=False,
    )
    assert (locale / "LC_CTYPE").exists()
    return f"{directory}:/usr/lib/locale"
