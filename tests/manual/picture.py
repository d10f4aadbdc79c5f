"""The README's picture: three commands in the demo's fork, and the start of what each prints."""

import io
import re
from xml.etree import ElementTree

from rich.console import Console
from rich.text import Text

_FAILING = "--cases ../failing.txt --arch gfx950"
COMMANDS = (
    f"syncer validate {_FAILING}",
    f"syncer find-fix {_FAILING} --branch fixes",
    "syncer validate fixes",
)

# Rich's own template loads a font from another host, which GitHub does not allow in a picture.
_TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def draw(outputs):
    """An SVG of a terminal with each command, and its output's first paragraph."""
    console = Console(file=io.StringIO(), record=True, width=100)
    for number, (command, output) in enumerate(outputs.items()):
        if number:
            console.print()
        console.print(Text(f"$ {command}", "bold"))
        shown = Text.from_ansi(output).split("\n\n")[0]
        console.print(shown, no_wrap=True, overflow="ellipsis")
    return console.export_svg(title="", code_format=_TEMPLATE, unique_id="demo")


def words(svg):
    """The picture's text, without the assembly and the numbers that vary with LLVM's version."""
    spans = ElementTree.fromstring(svg).iterfind(".//{*}text")
    text = " ".join(word for span in spans for word in span.text.split())
    return re.sub(r"`.*?`|(?<=line )\d+|(?<=byte )\d+", "", text)
