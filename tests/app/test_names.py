import re
from collections import Counter
from pathlib import Path

import kubesnug


def test_a_search_for_a_class_finds_one():
    sources = Path(kubesnug.__file__).parent.rglob("*.py")
    names = Counter(name for path in sources for name in re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
