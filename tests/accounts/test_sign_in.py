import pytest
from scrapy import Request
from scrapy.http import HtmlResponse

from foxmw.crawler.lost.sign_in import SignInPages

FORM = '<form><input name="p" type="password"></form>'


def hop(target, wanted="/product/1"):
    url = target if "://" in target else f"https://shop.test{target}"
    return Request(url, meta={"redirect_urls": [f"https://shop.test{wanted}"]})


def is_page(request, body, pages=None):
    return (pages or SignInPages()).is_page(request, HtmlResponse(request.url, body=body.encode()))


@pytest.mark.parametrize(
    "target",
    [
        "/login",
        "/users/sign_in",
        "/wp-login.php?a=1",
        "/ap/signin/x",
        "/Login.aspx",
        "https://login.idp.test/",
        "/auth",
        "/login_form",
        "/index.php?route=account%2Flogin",
        "/w/index.php?title=Special:UserLogin&returnto=Tea",
    ],
)
def test_addresses_of_sign_in_pages(target):
    assert SignInPages().is_address(hop(target))


@pytest.mark.parametrize("target", ["/", "/blog/how-to-login", "/auth/docs", "/authors", "/logins", "/?from=login"])
def test_other_addresses(target):
    assert not SignInPages().is_address(hop(target))


@pytest.mark.parametrize(
    ("request_", "body", "expected"),
    [
        (hop("/login"), FORM, True),
        (hop("/login?next=%2Fproduct%2F1"), "<div id=app></div>", True),
        (hop("/door"), f"<h1>Please sign in</h1>{FORM}", True),
        (hop("/my-account/"), f"<title>Shop | Customer login</title>{FORM}", True),
        (hop("/door"), f"<title>Member sign in \N{EN DASH} Shop</title>{FORM}", True),
        (hop("/?route=account/login", wanted="/?route=product"), FORM, True),
        (hop("/blog/1"), f"<title>Why login forms fail</title>{FORM}", False),
        (hop("/cli/login"), "<title>The CLI manual</title>", False),
        (hop("/products/1"), f"<title>Teapot</title>{FORM}", False),
        (hop("/de?from=/product/1"), f"<title>Teekanne</title>{FORM}", False),
        (hop("/login?error=1", wanted="/login"), FORM, False),
        (hop("/door/", wanted="/door"), f"<h1>Sign in</h1>{FORM}", False),
        (Request("https://shop.test/login"), FORM, False),
    ],
)
def test_a_page_takes_two_signs_and_a_redirect(request_, body, expected):
    assert is_page(request_, body) is expected


def test_a_page_that_was_seen_to_ask_for_a_password_is_known_by_its_address():
    pages = SignInPages()
    assert not pages.is_address(hop("/door")) and is_page(hop("/door"), f"<h1>Log in</h1>{FORM}", pages)
    assert pages.is_address(hop("/door", wanted="/product/2"))
