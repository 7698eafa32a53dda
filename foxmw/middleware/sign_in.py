"""The signs of a sign-in page in a body. Each alone is no evidence."""

import re

WORDS = "log[-_ ]?[io]n|sign[-_ ]?(?:in|on)|anmeld(?:en|ung)|connexion|inloggen|iniciar[-_ ]sesi[oó]n|accedi"
# The title starts with the words, or one of its parts ends with them, as in "Shop | Customer login".
_SAYS_SO = rf"\s*(?:please )?(?:{WORDS})\b|[^<>]{{0,80}}?\b(?:{WORDS})\s*(?:[<|:&-]|\xc2|\xe2)"
TITLE = re.compile(rf"<(?:title|h1)\b[^<>]*>(?:{_SAYS_SO})".encode(), re.IGNORECASE)
PASSWORD = re.compile(rb"""<input\b[^<>]*\btype\s*=\s*["']?password""", re.IGNORECASE)
MAX_BYTES = 256 * 1024


def asks_to_sign_in(body: bytes) -> bool:
    # The plain search spares most pages the patterns.
    return body.find(b"assword", 0, MAX_BYTES) >= 0 and all(
        sign.search(body, 0, MAX_BYTES) for sign in (TITLE, PASSWORD)
    )
