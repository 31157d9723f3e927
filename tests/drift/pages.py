"""Read a page as a browser would, and check that it stands alone."""

from html.parser import HTMLParser

HOSTILE = '</title></svg><script>alert(1)</script><img src="//x.invalid/a"> `` [a](b) {{ 7*7 }} \x1b[2J\nNodeName=x'
AS_TEXT = HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n")
ACTIVE_TAGS = {"script", "img", "iframe", "object", "embed", "a", "form", "base", "image", "use"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, tag, style):
        return sum(name == tag and attributes.get("class") == style for name, attributes in self.tags)


def self_contained(html):
    page = Page(html)
    assert not ACTIVE_TAGS & {tag for tag, _ in page.tags}
    attributes = [pair for _, each in page.tags for pair in each.items()]
    assert [value for name, value in attributes if name.endswith(("src", "href"))] == ["data:,"]
    assert not [name for name, _ in attributes if name.startswith("on")]
    assert "url(" not in html and "@import" not in html
    (policy,) = (each["content"] for _, each in page.tags if each.get("http-equiv") == "Content-Security-Policy")
    assert policy.startswith("default-src 'none';")
    return page
