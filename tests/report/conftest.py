from html.parser import HTMLParser

import pytest


class Page(HTMLParser):
    """The tags, attributes, table rows and text that a browser would find."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.attributes = []
        self.rows = []
        self.text = ""
        self._in_cell = False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._in_cell = False

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data

    @property
    def images(self):
        return [value for name, value in self.attributes if name == "src"]

    def is_inert(self):
        """Say whether the page runs and fetches nothing."""
        return (
            not self.tags & {"script", "link", "a", "iframe"}
            and not any(name.startswith("on") for name, _ in self.attributes)
            and all(source.startswith("data:image/png;base64,") for source in self.images)
        )


@pytest.fixture(scope="session")
def parse_html():
    return Page


@pytest.fixture(scope="session")
def hostile_names():
    return [
        '"><script>alert(1)</script>',
        "=SUM(A1:A9)",
        r"\input{x} $\bad$ 5% #1 ~^_",
        "[bold red]a|b[/] **c** `d`",
        "*Wide&Deep -- www.a.test",
        "_Łódź façade 中文 🙂",
    ]
