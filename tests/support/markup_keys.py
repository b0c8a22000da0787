"""Keys that HTML, SVG, math text or a terminal would interpret unless they are escaped."""

MARKUP_KEYS = [
    "<script>",
    "</script>",
    "$x$",
    "$\\frac$",
    "=1+1",
    "_hidden",
    "a - b",
    "--></svg>",
    "\x1b[2J",
]
