# The built-in patterns. Each has a list of signatures, and the first that matches names the block.
#
# A signature takes the keys of a user's pattern, and these. All that it gives must hold.
#   max_text  the most characters of visible text: block pages say little. The keys below need it.
#   text      one of these is in the visible text (an error that is not HTML is all text)
#   also      and one of these
#   unless    and none of these
#   says      one of these is in a sentence that is no question, link, list item or quotation, and has no other words
#   max_other_words  the most words in the body that are not filler, a known phrase, a number or a host name
#   heading   one of these is a whole heading, the title or a part of the title
#   markup    one of these is in a script, a style or an attribute, written as name="value"
#   without   and none of these
#   bare      the page has few links, no article, and no form but for a captcha
#   passive   pushback and Retry handle the response, so the pattern only names it
# Phrases are in lower case.
#
# Vendors also put their scripts on ordinary pages, and their brand on an origin's errors.
# So a signature holds only what a block page alone has. Any page may mention a phrase, so a signature that takes
# a 2xx page needs headers, markup or max_other_words. A large 200 page is read only if its title has a phrase.

shared:
  # What firewalls answer with, some of it their own invention.
  - &refused [401, 403, 405, 406, 409, 412, 416, 418, 419, 420, 428, 429, 430, 439, 444, 450, 454, 455, 456, 468, 493, 498, 503, 513, 529, 999]
  # The same and successes: not the statuses of a missing page or a broken origin.
  - &served [200, 202, 247, 401, 403, 405, 406, 409, 412, 416, 418, 419, 420, 428, 429, 430, 439, 444, 450, 454, 455, 456, 468, 493, 498, 503, 513, 529, 999]
  # Those that an application's own errors and maintenance pages do not use.
  - &hostile [403, 405, 406, 418, 420, 429, 430, 439, 444, 450, 454, 455, 456, 468, 493, 498, 513, 999]
  - &redirected [301, 302, 303, 307]

  - &waiting_titles [
      just a moment, just a moment please, one moment, "one moment, please", one moment please, please wait,
      one more step, one last step, attention required, hold on, un momento, un instant, um momento, só um momento,
      einen moment, einen moment bitte, nur einen moment, even geduld, een ogenblik geduld, ci siamo quasi,
      solo un momento, cierpliwości, chwileczkę, okamžik, vänta, et øjeblik, vent litt, pieni hetki, egy pillanat,
      bir dakika lütfen, doar un moment, tunggu sebentar, chờ một chút, один момент, трохи зачекайте, подождите,
      περιμένετε, لحظة, רק רגע, รอสักครู่, 请稍候, 請稍候, しばらくお待ちください, 잠시만 기다리십시오]

  - &check_titles [
      are you a robot, are you a human, are you human, are you a bot, robot or human, human or robot, bot or not,
      robot check, bot check, human check, browser check, security check, security checkpoint, security challenge,
      security check required, quick security check, security verification, security measure, bot verification,
      human verification, browser verification, robot verification, captcha interception, captcha, captcha check,
      captcha challenge, captcha page, captcha required, captcha verification, additional verification required,
      verify you are human, verify you are a human, verify you're human, please verify you are a human,
      please verify you are human, confirm you are human, prove your humanity, i am not a robot, i'm not a robot,
      checking your browser, verifying your browser, verifying your connection, verifying connection,
      checking your connection, please verify yourself, human verification required, bot protection, bot detection,
      bot detected, ddos protection, anti-bot check, pardon our interruption, pardon the interruption, client challenge,
      challenge validation, unusual traffic, unusual traffic detected, unusual activity detected,
      suspicious activity detected, automated access detected, ich bin kein roboter, sicherheitsüberprüfung,
      sicherheitsabfrage, sicherheitscheck, vérification de sécurité, je ne suis pas un robot,
      verificación de seguridad, verificação de segurança, verifica di sicurezza, beveiligingscontrole,
      antibot challenge page, je bent bijna op de pagina die je zoekt, вы не робот, проверка браузера, проверка безопасности, капча, 安全验证, 人机验证, 访问验证, 滑动验证页面,
      验证码, 验证中心, 验证码中间页, 安全检查, 環境異常, 环境异常]

  - &denial_titles [
      access denied, access blocked, access restricted, access forbidden, access temporarily blocked, blocked,
      request blocked, request rejected, request denied, you have been blocked, you've been blocked,
      "sorry, you have been blocked", your request has been blocked, this request has been blocked, ip blocked, security block,
      ip banned, ip address blocked, access to this page has been denied, too many requests, 429 too many requests,
      rate limit exceeded, rate limited, 403 forbidden, zugriff verweigert, zugriff blockiert, accès refusé, accès bloqué,
      acceso denegado, acceso bloqueado, acesso negado, acesso bloqueado, accesso negato, toegang geweigerd,
      доступ ограничен, доступ запрещен, доступ запрещён, доступ заблокирован, 访问被拒绝, 访问受限, 禁止访问]

  # A demand for proof of being a person, or word that the proof is under way.
  - &challenge [
      verify you are human, verify you are a human, verify you're human, verify you're a human, verify that you are human,
      verify that you are a human, verify that you're human, verify that you're a human, verifying you are human,
      verifying you're human, verifying that you are human, confirm you are human, confirm you are a human,
      confirm you're human, confirm you're a human, confirm that you are human, confirm that you are a human,
      confirm that you're human, confirm that you're a human, prove you are human, prove you're human,
      prove you are a human, prove you're a human, prove that you are human, prove your humanity, sure you are human,
      sure you're human, sure you are a human, sure you're a human, sure that you are human, you are a real person,
      you're a real person, you are a real visitor, you are a real user, show us your human side, you are not a robot,
      you're not a robot, you are not a bot, you're not a bot, you aren't a robot, you aren't a bot,
      if you're a human or a bot, checking your browser, verifying your browser, verify your browser,
      validating your browser, we check your browser, we verify your browser, your browser is being checked,
      verifying your connection, checking if the site connection is secure, review the security of your connection,
      performing security verification, request is being verified,
      complete the security check, complete a security check, complete this quick security check,
      complete the captcha, solve the captcha, solve this captcha, press & hold to confirm,
      hold the button to confirm, hold the button to verify,
      needs to be verified before you can proceed, verify you as a real visitor,
      verify that you are a real, verify you are a real, confirm your humanity, verify your humanity,
      checking if you are human, checking that you are human, checking the site connection security, verifying you are a human,
      browser verification in progress, slide to verify, drag the slider to verify,
      confirmation that you're human, verifying if your connection is secure,
      type the characters you see, solving a captcha, solving the captcha, complete the recaptcha, solve the recaptcha,
      sie kein roboter, du kein roboter, sie kein bot, sie ein mensch sind, du ein mensch bist, ihr browser wird überprüft,
      n'êtes pas un robot, vous êtes humain, vous êtes un humain, vous êtes bien un humain, vérification de votre navigateur,
      no eres un robot, no eres una máquina, eres humano o un robot, nie ste robot, no es un robot, no sea un bot, que eres humano, que eres un ser humano, que usted es un ser humano,
      não é um robô, que você é humano, se você é humano, non sei un robot, di essere umano, geen robot bent,
      je een mens bent, u een mens bent, nie jesteś robotem, jesteś człowiekiem, nejste robot, robot olmadığınızı,
      insan olduğunuzu, bukan robot, вы не робот, вы не бот, что вы человек, ви не робот, проверка вашего браузера,
      проверяем ваш браузер, проверяем браузер, 完成安全验证, 完成人机验证, 进行人机验证, 您是真人, 不是机器人, 正在检查您的浏览器,
      拖动下方滑块, 完成验证后, 完成以下验证, ロボットではないこと, 人間であることを確認, 로봇이 아님, 사람인지 확인]

  # The visitor is taken for a program.
  - &accusation [
      unusual traffic from, detected unusual traffic, unusual activity from your, detected unusual activity,
      noticed some unusual activity, suspicious activity from your, suspicious traffic from, detected suspicious traffic,
      noticed some unusual traffic, sending automated queries, sending automated requests, you are using automation tools,
      undeclared automated tool, automated access detected, detected automated, identified this request as automated, think you were a bot, think you are a bot,
      think you're a bot, think you might be a bot, think that you are a bot, identified as a bot, detected as a bot,
      flagged as a bot, look like a bot, looks like a bot, bot detected, scraping detected,
      potentially automated, appears to be automated, appear to be automated, abuse detection mechanism, misuse/abuse,
      unusual behavior from, unusual behaviour from, detected unusual behavior, abnormal traffic, abnormal activity from,
      suspected bot, mistaken for a bot, respect our robot policy,
      browsing activity has been paused, automated request detected, malicious activity from your,
      sending large amounts of, pensar que eres un bot, ungewöhnlichen datenverkehr, als roboter identifiziert, automatisierte zugriffe, automatisierte anfragen,
      trafic inhabituel, trafic exceptionnel, activité inhabituelle, requêtes automatisées, tráfico inusual,
      tráfego incomum, traffico insolito, подозрительный трафик, подозрительная активность, автоматические запросы,
      похожи на автоматические, проблема с ip, 异常流量, 访问过于频繁, 异常访问, 访问异常]

  # A block page's subject, and also that of a product's page or a site's terms.
  - &automation [
      automated queries, automated requests, automated traffic, automated access, automated behavior, automated behaviour,
      automated tool, automation tools, automated software, automated scraping, automated scripts, bot activity, bot traffic,
      bot-like, bots are not allowed, scraping is not allowed, scraping is prohibited, screen scraping, bot protection,
      anti-bot, antibot, crawler bot]

  # The request or its address is refused, whoever is signed in.
  - &denial [
      you have been blocked, you've been blocked, request has been blocked, request was blocked, request is blocked,
      request blocked, access has been blocked, access was blocked, access is blocked, access blocked,
      access is temporarily blocked, access has been temporarily blocked,
      ip has been blocked, ip has been banned, ip is blocked, ip is banned, ip was blocked, ip has been temporarily,
      ip address has been blocked, ip address has been banned, ip address is blocked, ip address is banned,
      ip address was blocked, ip address has been temporarily, ip address has been flagged, blocked your ip, banned your ip,
      blocked your request, blocked your access, blocked for security reasons, blocked due to suspicious,
      blocked by our security, blocked by security, blocked by the security, blocked by our firewall, blocked by the firewall,
      blocked by a firewall, blocked by waf, has been blocked in this server's firewall,
      access to this page has been denied, access to this site has been denied, access to this website has been blocked,
      has been automatically blocked, been temporarily blocked, ip is not allowed, ip address is not allowed,
      blocked by admin tools, forbidden by administrative rules, contrary to the web firewall,
      you have been banned from this site, blocked because of suspicious, blocked because of malicious,
      flagged by our security, access to the website is blocked, firewall blocked,
      access to this page has been blocked, bloqueou sua conexão, accès a été bloqué, acesso foi bloqueado,
      アクセスがブロック, 접근이 차단, 접속이 차단, erişiminiz engellen,
      anfrage wurde blockiert, zugriff wurde blockiert, ip-adresse wurde gesperrt, vous avez été bloqué,
      requête a été bloquée, has sido bloqueado, solicitud ha sido bloqueada, você foi bloqueado, ваш ip заблокирован,
      запрос заблокирован, доступ к сайту ограничен, 请求已被拦截, 访问被拦截, 访问被阻断, 网站防火墙, 已被网站管理员设置拦截]

  # Under a status other than 403, these may be about maintenance, a country, an account or an application.
  - &refusal [
      access is temporarily restricted, access has been temporarily, access to this website has been, access has been denied,
      access has been restricted, access has been limited, been temporarily banned, has been blacklisted, request was rejected,
      request has been rejected, request has been denied, security policy violation, detected an attack, turn off your vpn,
      disable your vpn, using a vpn or proxy, acesso bloqueado, vorübergehend gesperrt, accès a été restreint, отключите vpn,
      выключите vpn, アクセスが制限, アクセスを制限, 일시적으로 제한]

  # How a block page identifies the visit, without the numbers that an order or a payment has too.
  - &visitor ["your ip ", "your ip:", client ip, "ip address:", incident id, support id, ray id, block id, ваш ip, ihre ip, votre ip, votre adresse ip]

  # How a block page identifies the visit, for its support desk.
  - &incident [
      "your ip ", "your ip:", client ip, "ip address:", " ip:", reference id, reference number, reference code, "reference #", incident id,
      incident number, support id, ray id, event id, block id, transaction id, ваш ip, ihre ip, votre ip, votre adresse ip]

  - &demo [demo, example, sample, tutorial]
  - &sign_in [type="password"]

  - &widget [
      class="g-recaptcha, class="h-captcha, class="cf-turnstile, data-sitekey=, challenges.cloudflare.com/turnstile,
      hcaptcha.com/1/api.js, grecaptcha.render, arkoselabs.com, funcaptcha, geetest, frc-captcha, smartcaptcha, tcaptcha,
      captcha.awswaf.com, name="captcha, id="captcha, action="/captcha, src="/captcha]

# The words that block pages put around their phrases, but not those of an article about one (why, if, says, fix).
filler:
  - *waiting_titles
  - *check_titles
  - *denial_titles
  - - a an the this that these it is are be been has have was will may can must should do does not no and or but so as
    - to of for from on in at by with below before after while until due because then again later shortly now just up
    - you your you're you've we we're we've our us please sorry thank thanks oops something made make need needs want
    - continue proceed access accessing visit browsing try retry click press tick box button submit complete solve enter
    - go back wait take takes few second seconds moment redirect redirected automatic automatically process loading
    - site website page shop store content url server system systems network computer device connection request requests
    - requested ip address id reference ray incident support contact administrator owner error mistake reasons
    - were about let know allow see detected noticed unusual suspicious activity traffic verify confirm consult
    - javascript cookies enable enabled secure temporarily possible inconvenience apologize code image characters
    - bitte bestätigen bestätige beweisen sie du dass sind bist um ihre ihr ist wurde wird wir haben die der das zu von
    - veuillez merci de confirmer confirmez vérifier prouver prouvez que vous votre nous avons un une le la a été
    - por favor confirma confirme verifica verifique demuestra comprueba tu su hemos detectado você o seu sua
    - conferma dimostra che di per bevestig dat u je om door te gaan potwierdź że aby kontynuować potvrďte lütfen doğrulayın
    - пожалуйста подтвердите докажите проверяем что чтобы мы ваш ваша вашего с обнаружили будь ласка підтвердіть що
    - 请您先以后的是为了我们确认检测到网络继续 を確認してくださいあなたが 확인해 주세요 확인하세요 아님을 확인하십시오
# The same, for words that are filler only in these phrases.
filler_phrases: [if you believe this, if you think this, if you are not redirected, if the problem persists]

patterns:
  cloudflare:
    - {headers: {cf-mitigated: challenge}}
    # Managed, script and captcha challenges. A site may wrap its own page around one.
    - markup: &cloudflare_challenge [
        _cf_chl_opt, _cf_chl_enter, _cf_chl_ctx, /orchestrate/chl_page/, /orchestrate/managed/, /orchestrate/jsch/,
        /orchestrate/captcha/, name="jschl_vc", name="jschl_answer", cf-browser-verification, /cdn-cgi/l/chk_jschl,
        /cdn-cgi/l/chk_captcha, name="cf_captcha_kind", /cdn-cgi/scripts/cf.challenge.js, id="cf-challenge-running"]
      max_text: 3000
    - {status: *refused, markup: *cloudflare_challenge, max_text: 30000}
    - {heading: *waiting_titles, markup: *cloudflare_challenge, bare: true, max_text: 30000}
    - heading: *waiting_titles
      markup: [id="challenge-error-text", id="challenge-stage", id="challenge-success-text"]
      bare: true
      max_text: 1000
    - {heading: *waiting_titles, says: [enable javascript and cookies to continue], max_other_words: 0, max_text: 400}
    # The firewall's denials. Errors 52x and 100x of DNS share their template, and 1015 is a rate limit.
    - markup: [data-translate="block_headline", data-translate="blocked_why_headline", data-translate="challenge_headline"]
      max_text: 3000
    - status: *refused
      text: [
        "sorry, you have been blocked", used cloudflare to restrict access, attention required! | cloudflare,
        using a security service to protect itself from online attacks, has banned your ip address,
        has banned your access based on your browser, has banned the autonomous system number, has banned the country or region,
        the site owner may have set restrictions, error 1020, error code 1020, "error code: 1020", "error code: 1005",
        "error code: 1006", "error code: 1007", "error code: 1008", "error code: 1009", "error code: 1010", "error code: 1012"]
      also: [cloudflare, ray id, "error code: 10"]
      unless: [you are being rate limited]
      max_text: 3000
    - {status: [403], markup: [class="cf-error-details, cf-error-1020, cf-error-1010], text: [access denied], max_text: 10000}

  akamai:
    # "Reference #" is on its gateway errors too.
    - {status: *refused, heading: [access denied], text: ["reference #", errors.edgesuite.net], also: [permission to access], max_text: 800}
    # A site's own denial page, with the number that Akamai gives a denial.
    - status: *refused
      text: &akamai_reference [
        "reference #18.", "reference #0.", errors.edgesuite.net/18., "reference: 18.", "reference id: 18.", "reference number: 18.",
        "reference code: 18.", "incident number: 18.", "incident id: 18.", "error code: 18.", "error reference: 18.", "ref: 18."]
      max_text: 3000
    - {status: [200], says: *akamai_reference, also: [you don't have permission to access], max_other_words: 2, heading: [access denied], bare: true, max_text: 1000}
    - {status: [403], headers: {server: akamaighost}, text: [access denied], max_text: 3000}
    # Ordinary pages load other files of cp_challenge.
    - markup: [sec-if-cpt-container, id="sec-cpt-if", /_sec/cp_challenge/ak-challenge, /_sec/verify, triggerinterstitialchallenge]
      bare: true
      max_text: 600
    - {markup: [bm-verify=], bare: true, max_text: 60}
    - {status: [428, 429], text: ['"sec-cp-challenge"', '"cpr_chlge"'], max_text: 5000}

  datadome:
    - {status: *refused, headers: {x-dd-b: ""}}
    - markup: [
        ct.captcha-delivery.com/c.js, ct.captcha-delivery.com/i.js, 'src="https://geo.captcha-delivery.com/',
        "'host':'geo.captcha-delivery.com'", static.captcha-delivery.com/captcha]
      max_text: 1500
    - {status: *refused, text: [captcha-delivery.com/captcha/, captcha-delivery.com/interstitial/], max_text: 3000}

  perimeterx:
    - markup: &perimeterx [id="px-captcha, content="px-captcha", captcha.px-cdn.net, captcha.px-cloud.net, "/captcha/captcha.js?a=", captcha.perimeterx.net]
      status: *refused
      max_text: 5000
    - markup: *perimeterx
      text: [press & hold, press and hold, hold the button, has been denied, are a human, are human, you're human, human touch, a robot, a bot]
      max_text: 2000
    - heading: [access to this page has been denied, robot or human, it needs a human touch, your access has been blocked]
      markup: [_pxappid, px-captcha, perimeterx]
      max_text: 3000
    - {status: *refused, text: ['"blockscript"'], also: ['"jsclientsrc"'], max_text: 3000}
    - {status: *redirected, headers: {location: "/blocked?url="}}

  imperva:
    - {status: *refused, text: [incapsula incident id], bare: true, max_text: 400}
    # The sensor that it adds to ordinary pages has a counter.
    - {status: *served, markup: [src="/_incapsula_resource], without: ["&ns="], max_size: 1000, max_text: 0}
    - {status: *served, markup: ["_incapsula_resource?cwudnsai", "_incapsula_resource?swudnsai", 'var b="7472797b766172'], bare: true, max_text: 200}
    - {markup: [id="interstitial-inprogress", reeseskipexpirationcheck], max_text: 2000}
    - {status: *served, markup: [content.incapsula.com/jstest.html], bare: true, max_text: 0}
    - status: *refused
      text: [powered by imperva, powered by incapsula, protected and accelerated by imperva]
      also: [blocked by, security check, access denied]
      max_text: 2000

  distil:
    # Its ordinary pages carry distil_r_blocked in a hidden link.
    - {markup: [distilcaptchaform, distil_ident_block, distilidentificationblock], max_text: 3000}
    - {markup: [url=/distil_r_captcha, url=/distil_r_blocked], bare: true, max_text: 200}

  kasada:
    - {status: [429], headers: {x-kpsdk-ct: ""}}
    - {markup: [kpsdk.scriptstart, "/ips.js?kp_uid", "/ips.js?tkrm_", 2d206a39-8ed7-437e-a3be-862e0f06eea3/ips.js], bare: true, max_text: 100}
    - {status: *refused, markup: [window.kpsdk=], bare: true, max_text: 1500}

  f5:
    - {status: *refused, text: [the requested url was rejected], also: [support id], max_text: 1500}
    - {heading: [request rejected], says: [the requested url was rejected], also: [support id], max_other_words: 1, bare: true, max_text: 600}
    - {text: [the requested url was rejected], says: [your support id is, consult with your administrator], max_other_words: 0, bare: true, max_text: 600}
    - text: [please enable javascript to view the page content, testing whether you are a human visitor]
      says: [your support id is]
      bare: true
      max_other_words: 12
      max_text: 600
    - {markup: [bobcmn, /tspd/], text: [please enable javascript to view the page content], max_text: 55}

  radware:
    - {status: *redirected, headers: {location: //validate.perfdrive.com}}
    - markup: *widget
      heading: [radware bot manager captcha, radware captcha page, radware block page, radware bot manager block, radware page, shieldsquare captcha, shieldsquare block]
      max_text: 2500
    - {markup: [captcha.perfdrive.com, validate.perfdrive.com], text: [you are a bot, captcha, incident id], bare: true, max_text: 2500}

  reblaze:
    - {markup: [window.rbzns, kramericaindustries.ac], max_text: 100}

  cloudfront:
    # Its gateway errors have the same title.
    - {status: *refused, text: [request blocked., configured to block access from your country], also: [generated by cloudfront], max_text: 1000}

  aws-waf:
    - {headers: {x-amzn-waf-action: challenge}}
    - {headers: {x-amzn-waf-action: captcha}}
    - {markup: [window.gokuprops], max_text: 2000}
    # A site's own page may load the same SDK.
    - {markup: [awswafintegration., awswaf.com, awswafcookiedomainlist], says: *challenge, bare: true, max_text: 1500}
    - {status: [202, 405], markup: [awswafintegration., awswaf.com], max_text: 1500}

  azure:
    - {markup: [/.azwaf/, /appgwazwaf/], bare: true, max_text: 400}
    - {status: *refused, heading: [the request is blocked], bare: true, max_text: 300}
    - {status: [403], text: [microsoft-azure-application-gateway], max_text: 150}

  vercel:
    - {headers: {x-vercel-mitigated: challenge}}
    - {headers: {x-vercel-mitigated: deny}}
    - {status: *refused, heading: [vercel security checkpoint], bare: true, max_text: 600}

  netlify:
    - {status: *refused, text: [we are verifying your connection], also: [security by netlify, challenge id], max_text: 600}

  fastly:
    - {heading: [client challenge], markup: [/_fs-ch-], max_text: 1000}

  sucuri:
    - {status: *refused, headers: {x-sucuri-block: ""}}
    - {markup: [sucuri_cloudproxy_js], max_text: 400}
    - status: *refused
      text: [sucuri website firewall, godaddy website firewall, godaddy security - access denied]
      also: [block reason, "block id:"]
      heading: [access denied]
      max_text: 2000

  wordfence:
    - status: *refused
      text: [generated by wordfence]
      also: [your access to this site has been limited, potentially unsafe operation, block reason, temporarily locked out, 403 forbidden]
      max_text: 2000

  ddos-guard:
    - {markup: [/.well-known/ddos-guard/js-challenge, /.well-known/ddos-guard/captcha, id="ddg-captcha", id="ddg-l10n-title"], max_text: 1000}

  qrator:
    - {markup: [/__qrator/qauth], bare: true, max_text: 100}

  stormwall:
    - {markup: [static.stormwall.pro, reports.stormwall.pro], text: [stormwall], bare: true, max_text: 600}

  variti:
    - {markup: [ipp_sign=, ipp_uid=], bare: true, max_text: 0}

  servicepipe:
    - {markup: [id_captcha_frame_div, sp_rotated_captcha, /exhkqyad], bare: true, max_text: 1000}

  anubis:
    - {markup: [id="anubis_challenge"], max_text: 3000}
    - {heading: [making sure you're not a bot, oh noes], markup: [/.within.website/x/], max_text: 3000}

  go-away:
    - {markup: [/go-away/cmd/go-away/, __goaway_challenge], text: [checking you, loading challenge, access denied], max_text: 2000}

  bunny-shield:
    - {markup: [/.bunny-shield/assets/shield-challenge, shield-templates-prod.b-cdn.net], max_text: 600}

  siteground:
    - {headers: {sg-captcha: challenge}}
    - {markup: [/.well-known/sgcaptcha/, /.well-known/captcha/], bare: true, max_text: 100}

  diamwall:
    - {markup: [/.well-known/diamwall/load/], bare: true, max_text: 400}

  hostinger:
    - {markup: [/hcdn-cgi/jschallenge], max_text: 600}

  imunify360:
    - {markup: [id="wsidchk-form", name="wsidchk"], max_text: 400}
    - {heading: *waiting_titles, says: [your request is being verified], max_other_words: 0, max_text: 400}

  bitninja:
    - {heading: [visitor anti-robot validation], markup: [bitninja], max_text: 5000}

  litespeed:
    - {markup: [/.lsrecap/recaptcha, id="lsrecaptcha-form"], bare: true, max_text: 400}

  modsecurity:
    - {status: [403, 406, 412, 501], text: [generated by mod_security, mod_security rules triggered, blocked by mod_security, blocked by mod security, modsecurity action], max_text: 1500}

  fortiweb:
    - {status: [403, 500], heading: [web page blocked, the url you requested has been blocked, web application firewall], text: [attack id, "event id:"], max_text: 1000}

  barracuda:
    - {status: *refused, text: [when this page occurred and the event id found], bare: true, max_text: 1500}

  netscaler:
    - {says: [ns transaction id, appfw session id], also: [violation, blocked], max_other_words: 12, max_text: 1000}

  stackpath:
    - {heading: [stackpath], markup: ["/sbbi/?sbbpg=", sbbloadf], max_text: 1500}

  safeline:
    - {status: *served, markup: [safelinechallenge(, /.safeline/challenge/], bare: true, max_text: 600}
    - {status: [403, 468], markup: [/.safeline/], max_text: 600}

  cleantalk:
    - status: *refused
      text: [anti-crawler, firewall is activated for your ip, protection is activated for your ip]
      also: [the page was generated at, ddos protection by cleantalk]
      bare: true
      max_text: 1000

  crowdsec:
    - {text: [this security check has been powered by], also: [crowdsec], markup: *widget, bare: true, max_text: 600}

  wp-cerber:
    - {status: [403], text: [similar to automated requests from spam posting software], max_text: 1500}

  shopify:
    - {status: *refused, text: [your connection needs to be verified before you can proceed], bare: true, max_text: 400}

  deflect:
    - {status: *refused, text: [verifying if your connection is secure], also: [deflect], bare: true, max_text: 600}

  queue-it:
    # Ordinary pages carry its client script, and its redirect often leads straight back.
    - {heading: [queue-it], markup: [queueviewmodel, data-pageid="queue", data-pageid="softblock"], bare: true, max_text: 5000}

  alibaba:
    - {markup: ["/_____tmd_____/punish?x5secdata="], bare: true, max_text: 300}
    - {markup: [acw_sc__v2, "var arg1='"], max_text: 0}
    - {markup: [name="aliyun_waf_aa", id="waf_nc_block"], max_text: 3000}
    - {status: [403, 405], markup: [errors.aliyun.com], max_text: 1500}

  tencent:
    - {markup: [eo_bot_ssid, __tst_status], max_text: 100}
    - {markup: [waf.tencent.com/501page, waf.tencent.com/403page, waf-static.tencent.com, /wafcaptcha], bare: true, max_text: 600}

  baidu:
    - {status: *redirected, headers: {location: wappass.baidu.com/static/captcha}}
    - {heading: [百度安全验证], markup: [wappass.baidu.com, mkdjump], bare: true, max_text: 400}

  google:
    - {status: *redirected, headers: {location: "/sorry/index?continue="}}
    - {status: *refused, text: [our systems have detected unusual traffic], also: [ip address], bare: true, max_text: 2000}
    - {markup: [id="gs_captcha_f", /recaptcha/challengepage], max_text: 1500}
    - {heading: [google search], markup: [/httpservice/retry/enablejs], bare: true, max_text: 400}

  amazon:
    - {markup: [/errors/validatecaptcha, /errors_page/validatecaptcha], bare: true, max_text: 1500}
    # The note is a comment, on a page that looks like an outage.
    - {status: [503], body_contains: [to discuss automated access to amazon data], max_text: 1500}

  yandex:
    - {status: *redirected, headers: {location: "/showcaptcha?"}}
    - {markup: [action="/checkcaptcha, class="checkboxcaptcha, class="advancedcaptcha], bare: true, max_text: 1500}

  bing:
    - {says: [please solve the challenge below to continue], also: [one last step], max_other_words: 12, max_text: 600}

  tiktok:
    - {markup: [_wafchallengeid], bare: true, max_text: 100}

  mercado-libre:
    - {markup: [/suspicious-traffic-frontend/], max_text: 1000}

  wildberries:
    - {status: [498], markup: [/__wbaas/challenges/], max_text: 1000}

  zhihu:
    - {status: [403], markup: [id="zh-zse-ck"], max_text: 200}

  weibo:
    - {heading: [sina visitor system], max_other_words: 0, max_text: 100}

  duckduckgo:
    - {markup: [anomaly-modal, /anomaly.js], text: [bots use duckduckgo too], max_text: 1500}

  linkedin:
    - {status: [999], headers: {x-li-fabric: ""}}
    - {markup: ['"/authwall?trk="'], max_text: 0}
    - {heading: [security verification, let's do a quick security check], markup: [captcha-internal, /checkpoint/challenge], max_text: 2000}

  reddit:
    - {status: *refused, text: [you've been blocked by network security, blocked due to a network policy], also: [reddit, developer], max_text: 1500, bare: true}
    - {markup: [name="js_challenge", name="jsc_token"], bare: true, max_text: 60}

  ebay:
    - {status: *redirected, headers: {location: /splashui/captcha}}
    - {status: *redirected, headers: {location: /splashui/challenge}}
    - {markup: [id="_chlghost"], bare: true, max_text: 1000}

  pubmed-central:
    - {markup: [cloudpmc-viewer-pow], bare: true, max_text: 400}

  federal-register:
    - {heading: [request access], text: [due to aggressive automated scraping], markup: *widget, max_text: 3000}

  # It comes before the general rules, so that a 429 keeps its free retries.
  rate-limit:
    - status: [403, 420, 429, 503]
      text: [
        too many requests, rate limit, rate-limit, ratelimit, rate_limit, rate exceeded, request limit, "error code: 1015",
        request rate threshold, zu viele anfragen, trop de requêtes, demasiadas solicitudes, слишком много запросов, 请求过于频繁]
      max_text: 5000
      passive: true
    - {status: [429], headers: {x-ratelimit-remaining: ""}, passive: true}

  # Block pages of no known vendor. The less the status says, the more the page must.
  bot-detection:
    - {status: *refused, text: *challenge, without: *sign_in, max_text: 3000}
    - {status: *refused, text: *accusation, without: *sign_in, max_text: 3000}
    - {status: *hostile, text: *automation, without: *sign_in, max_text: 3000}
    - {status: *hostile, text: [enable javascript and cookies to continue], bare: true, max_text: 400}
    - {status: *refused, text: *automation, also: *denial, max_text: 3000}
    - {status: [403], text: *automation, also: *incident, max_text: 6000}
    - {status: *refused, heading: *check_titles, bare: true, max_text: 3000}
    - {status: [403, 405, 429], markup: *widget, bare: true, max_text: 600}
    - {status: [200, 202], says: *challenge, max_other_words: 0, bare: true, max_text: 1000}
    - {status: [200, 202], says: *accusation, max_other_words: 0, bare: true, max_text: 1000}
    - {status: [200, 202], says: *challenge, markup: *widget, max_other_words: 20, bare: true, max_text: 1000}
    - {status: [200, 202], says: *accusation, markup: *widget, bare: true, max_text: 1000}
    - {status: [200, 202], heading: *check_titles, markup: *widget, text: *challenge, unless: *demo, bare: true, max_text: 1000}
    - {status: [200, 202], heading: *check_titles, markup: *widget, max_other_words: 2, unless: *demo, bare: true, max_text: 1000}
    - {status: [200, 202], heading: *check_titles, says: [cookies must be enabled, enable cookies], max_other_words: 0, max_text: 400}
    # A captcha and nothing else.
    - {status: [200], markup: *widget, text: [captcha], unless: [demo, test, example, sample, protected by], max_other_words: 0, bare: true, max_text: 60}
    # A script that sets a cookie and loads the page again.
    - {markup: [slowaes.decrypt(, __jsl_clearance, "document.cookie=('_')+('_')+('j')", "typeof phantom !== 'undefined') return 'phantom'"], bare: true, max_text: 200}
    - {markup: ['document.cookie = "humans_'], max_text: 0}
    - {status: *hostile, markup: [location.reload(], max_text: 0}
    - {status: [202, 412], markup: [$_ts], max_text: 100}

  access-denied:
    - {status: [403], text: *denial, max_text: 3000, passive: true}
    - {status: [403], text: *refusal, max_text: 3000, passive: true}
    # A denial dressed as an outage.
    - {status: [403], heading: [error page], text: [something went wrong], bare: true, max_text: 400, passive: true}
    - status: [403]
      text: [
        access denied, web application firewall, zugriff verweigert, accès refusé, acceso denegado, acesso negado,
        accesso negato, доступ запрещен, доступ ограничен]
      unless: [log in, login, logged in, sign in, signed in, members, subscri, token, credentials, scope, is private]
      bare: true
      max_text: 1500
      passive: true
    - {status: [403], text: [forbidden, denied, blocked, restricted], also: *incident, bare: true, max_text: 1500, passive: true}
    - status: [403]
      text: [blocked, banned, blacklisted, blockiert, bloqué, bloquead, geblokkeerd, заблокирован]
      also: [suspicious, malicious, firewall, " waf", security reasons, security system, potentially harmful, your ip address, crawler, scraping, scraper]
      max_text: 3000
      passive: true

  # A denial under a status that Retry does not take for one.
  firewall:
    - {status: [405, 406, 412, 418, 444, 455, 493, 503, 999], text: *denial, unless: [maintenance], bare: true, max_text: 1500}
    - {status: [503], text: [not allowed to access this page], also: *visitor, max_text: 1500}
    - {status: [200, 202], says: *denial, max_other_words: 0, bare: true, max_text: 1000}
    - {status: [200, 202], heading: *denial_titles, says: *visitor, max_other_words: 0, bare: true, max_text: 700}
    - {status: [200], heading: [too many requests, 429 too many requests], max_other_words: 0, bare: true, max_text: 120}

  empty-trap:
    - {status: [200], headers: {content-type: html}, max_size: 256, max_text: 0, action: flag}

  login-wall:
    - status: [200, 401, 403]
      text: [
        sign in to continue, log in to continue, login to continue, sign in to view, log in to view, login to view,
        you must be logged in to view, you must log in to continue, you need to sign in, login required,
        please log in to, please login to, please sign in to]
      max_text: 1000
      action: flag
