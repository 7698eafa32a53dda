"""Short pages that use a wall's words, beside walls that say the same. All are model-labelled."""

import json

import pytest

from tests.blocks.pages import WIDGET, html, script, verdict

# A wall's sentence, and a few words that an ordinary page in that language might add.
SENTENCES = {
    "Please verify you are human": "Update the app",
    "Checking your browser before accessing example.com": "Any ideas",
    "To continue, confirm that you're not a robot": "Happens daily",
    "Our systems have detected unusual traffic from your network": "Restart the router",
    "Your IP address has been blocked": "Same here",
    "Sorry, you have been blocked": "A novel",
    "The requested URL was rejected. Your support ID is: 1234": "Clearing the cache fixed it",
    "Bitte bestätigen Sie, dass Sie kein Roboter sind": "Aktualisieren Sie die App",
    "Veuillez confirmer que vous n'êtes pas un robot": "Mettez l'application à jour",
    "Por favor, confirma que no eres un robot": "Actualiza la aplicación",
    "Confirme que você não é um robô": "Atualize o aplicativo",
    "Conferma che non sei un robot": "Aggiorna l'applicazione",
    "Bevestig dat u geen robot bent": "Werk de app bij",
    "Potwierdź, że nie jesteś robotem": "Zaktualizuj aplikację",
    "Подтвердите, что вы не робот": "Обновите приложение",
    "请完成安全验证": "更新应用即可",
    "ロボットではないことを確認してください": "アプリを更新します",
}
PAGES = {
    "faq": ("FAQ", "<h2>{wall}?</h2><p>{more}.</p>"),
    "faq without an answer": ("FAQ", "<details><summary>{wall}?</summary></details>"),
    "help page": ("{wall} - Help", "<h1>{wall}</h1><p>{more}.</p>"),
    "help page under a wall's title": ("Security check", "<h1>Access denied</h1><p>{wall}. {more}.</p>"),
    "blog post": ("{wall} | Ann's blog", "<h1>{wall}</h1><time>3 May</time><p>{more}.</p>"),
    "quotation": ("Notes", "<p>«{wall}»</p>"),
    "forum thread": ("Just a moment - Forum", "<div>ann</div><p>{wall}.</p><div>bob</div><p>{more}.</p>"),
    "search results": ("Search", "<p>1 result</p><ol><li><a href=/1>{wall}</a></ol>"),
    "empty search": ("{wall} - Search", "<h1>{wall}</h1><p>0 hits</p>"),
    "index": ("Topics", "<a href=/1>{wall}</a>"),
    "product": ("{wall}", "<h1>{wall}</h1><p>€19.99</p>"),
    "string table": ("Translations", "<table><tr><td>wall_text<td>{wall}</table>"),
    "hidden dialog": ("Shop", f"<div id=app></div><div hidden><p>{{wall}}</p>{WIDGET}</div>"),
    "login form": ("Security check", f"<input name=user><input type=password><p>{{wall}}</p>{WIDGET}"),
    "contact form": ("Contact", f"<input type=email><textarea></textarea><p>{{wall}}</p>{WIDGET}"),
    "poll": ("Poll", f"<input type=radio name=a><input type=radio name=a><p>{{wall}}</p>{WIDGET}"),
    "look-up form": ("Cases", f"<select><option>2024</select><p>{{wall}}</p>{WIDGET}"),
}  # fmt: skip
OTHERS = [
    html("FAQ", "<h2>Why does the site say verify you are human?</h2><p>Update the app.</p>"),
    html("Help", "<p>If your IP address has been blocked, please contact us.</p>"),
    html("Security check", "<p>Sometimes we ask you to verify you are human to continue.</p>"),
    html("Bot protection", "<h1>Bot protection</h1><p>We block automated traffic by your IP address.</p>"),
    html("Access denied", "<h1>Access Denied</h1><p>A thriller. You have been blocked, and the clock runs.</p>"),
    html("Too many requests", "<h1>Too many requests</h1><p>HTTP status 429, defined in RFC 6585.</p>"),
    html("Status", "<p>We detected unusual traffic on Monday. Incident ID 41 is resolved.</p>"),
    html("What is my IP", "<p>Your IP: 192.0.2.1</p><p>No list says that your IP is blocked.</p>"),
    html("Chat", "<p>You have been blocked by this user.</p>"),
    html("Download", f"<p>Complete the captcha to download report.pdf</p>{WIDGET}"),
    html("Captcha", f"<h1>Captcha</h1><p>Put this widget in a form, and pass it a site key.</p>{WIDGET}"),
    html("ShieldSquare Captcha - Forum", "<p>How do I get past it?</p>"),
    html("Vercel Security Checkpoint", "<p>My uptime monitor sees this page.</p>"),
    html("Access Denied", "<p>I lack permission to access the shop. Reference #18.2f. Sorry, what now?</p>"),
    html("Incapsula incident ID", "<p>What the number on that page means.</p>"),
    html("Search", '<input type=search value="_cf_chl_opt"><a href="/q/cf-browser-verification">1 result</a>'),
    html("Gallery", '<img src="/1.png" alt="_cf_chl_opt in the source">'),
    html("Pricing | Queue-it", "<p>Three plans.</p>" + script(src="https://static.queue-it.net/script/client.js")),
]


@pytest.mark.parametrize("wall", SENTENCES)
def test_a_page_that_says_nothing_else_is_a_wall(wall):
    assert verdict(html("Shop", f"<p>{wall}.</p>"))


@pytest.mark.parametrize("kind", PAGES)
def test_a_page_that_only_mentions_a_walls_words_is_no_wall(kind):
    pages = [html(*PAGES[kind]).format(wall=wall, more=more) for wall, more in SENTENCES.items()]
    assert [page for page in pages for status in (200, 202) if verdict(page, status)] == []


@pytest.mark.parametrize("content_type", ["application/json", "text/html"])
def test_json_with_a_walls_words_is_no_wall(content_type):
    bodies = [json.dumps({"title": wall}, ensure_ascii=False) for wall in SENTENCES]
    assert [body for body in bodies if verdict(body, 200, {"Content-Type": content_type})] == []


@pytest.mark.parametrize("page", OTHERS, ids=range(len(OTHERS)))
def test_a_page_about_walls_is_no_wall(page):
    assert verdict(page) is None
