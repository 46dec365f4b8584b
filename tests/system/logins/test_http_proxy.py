"""HTTPS_PROXY and NO_PROXY, as people have them set."""

import os

import pytest

from mqgate.addresses import Endpoint
from mqgate.config import load
from mqgate.config.http_proxy import proxy_for
from tests.support.processes import HOST
from tests.system.logins.helpers import NO_BROKER, USERS, faults, write_settings
from tests.system.logins.issuing import serving
from tests.system.logins.web import website


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def source(pki, tmp_path):
    with website(serving(pki.server, tmp_path)) as site:
        yield {"url": site.serve("/users", {"users": USERS}), "tls": {"ca": str(pki.ca_file)}}


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("localhost,fd00::/8", "[fd12::1]:443", "[fe00::1]:443"),
        ("10.0.0.0/8", "10.2.3.4:443", "11.0.0.1:443"),
        ("10.1.2.3/16", "10.1.9.9:443", "10.2.0.1:443"),
        ("10.0.0.1", "10.0.0.1:443", "110.0.0.1:443"),
        ("::1", "[0:0::1]:443", "[::2]:443"),
        ("[::1]", "[::1]:443", "[::2]:443"),
        ("[fd00::]/8", "[fd00::1]:443", "10.0.0.1:443"),
        ("[::1]:8443", "[::1]:8443", "[::1]:443"),
        ("example.com", "example.com:443", "badexample.com:443"),
        ("Example.COM.", "id.example.com.:443", "example.com.evil:443"),
        (".svc", "id.shop.svc:443", "svc:443"),
        ("*.example.com", "id.example.com:443", "example.com:443"),
        ("id.example.com:8443", "id.example.com:8443", "id.example.com:443"),
        ("https://a.example/,http://b.example", "a.example:443", "b.example:443"),
        (" a.example  b.example ,, <local>,[,fd00::/999,:,.", "b.example:443", "c.example:443"),
    ],
)
def test_no_proxy_covers_what_it_names_and_no_more(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(Endpoint.parse(direct)) is None
    assert proxy_for(Endpoint.parse(proxied)) == "http://proxy.example:3128"


@pytest.mark.parametrize("no_proxy", [f"fd00::/8,{HOST}/8", "*"])
def test_a_source_goes_through_the_proxy_unless_no_proxy_covers_it(
    source, web, tmp_path, monkeypatch, no_proxy
):
    monkeypatch.setenv("https_proxy", web.root)
    monkeypatch.setenv("HTTP_PROXY", "socks4://not for https")
    monkeypatch.setenv("NO_PROXY", "localhost,fd00::/8,10.0.0.0/8")
    assert "the proxy in HTTPS_PROXY" in faults(tmp_path, user_sources=source)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert "alice" in load(write_settings(tmp_path, NO_BROKER, user_sources=source)).users.users
    assert [f"https://{each.path}/users" for each in web.seen] == [source["url"]]


@pytest.mark.parametrize("url", [f"ftp://me:hidden@{HOST}:1", f"http://me:hidden@{HOST}:port"])
def test_a_proxy_that_cannot_be_used_is_named_and_not_quoted(source, tmp_path, monkeypatch, url):
    monkeypatch.setenv("ALL_PROXY", url)
    told = faults(tmp_path, user_sources=source)
    assert "ALL_PROXY is not an http:// or https:// URL" in told
    assert "hidden" not in told
