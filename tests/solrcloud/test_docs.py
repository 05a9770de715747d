"""Runs the Python examples in the manual, a page at a time, with real servers' addresses."""

import re

import pytest

from tests.support import ROOT

EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
DEFAULT_CONFIGSET = "server/solr/configsets/_default/conf"
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text())
]


@pytest.mark.one_version
@pytest.mark.parametrize("page", [p for p in PAGES if p != TUTORIAL], ids=lambda page: page.stem)
def test_examples(page, solr_cloud, solr_collection, solr_client, solr_admin, request):
    code = "\n".join(EXAMPLE.findall(page.read_text()))
    if "etcd://" in code:
        code = code.replace(
            "etcd://e1:2379,e2:2379/services", request.getfixturevalue("etcd_cluster").url
        )
    code = code.replace("zk1:2181,zk2:2181/solr", solr_cloud.source)
    code = code.replace("http://solr1:8983/solr", solr_cloud.nodes[0].url)
    code = code.replace("path/to/conf", f"{solr_cloud.solr_dir}/{DEFAULT_CONFIGSET}")
    code, names = code.replace('books"', f'{solr_collection}"'), {}
    exec(compile(code, page.name, "exec"), names)
    for name, example_test in names.items():
        if name.startswith("test_"):
            example_test(solr_cloud, solr_client)


@pytest.mark.long
def test_the_tutorial(solr_cloud, solr_admin):
    code = "\n".join(EXAMPLE.findall(TUTORIAL.read_text()))
    code = code.replace("Sandbox(nodes=3)", "running").replace("sandbox.close()", "")
    exec(compile(code, TUTORIAL.name, "exec"), {"running": solr_cloud})
