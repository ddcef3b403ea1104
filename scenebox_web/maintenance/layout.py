"""The names inside a backup file, which is a ZIP archive."""

FORMAT_VERSION = 1

INFO = "backup.json"
DUMP = "database.dump"
SECRET_KEY = "secret-key"
ADMIN_TOKEN = "admin-token"
STORE_FOLDER = "store/"
DEMO_FOLDER = "demo/"
