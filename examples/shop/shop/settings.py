BOT_NAME = "shop"
SPIDER_MODULES = ["shop.spiders"]
ROBOTSTXT_OBEY = True
FEED_MODE = "create"
LOG_LEVEL = "INFO"
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False

# The one line. ADDONS = {"foxmw.Addon": 100} does the same, and also brings a faster download handler.
DOWNLOADER_MIDDLEWARES = {"foxmw.ChainMiddleware": 540}
