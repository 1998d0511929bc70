from tokenmill.storage import is_glob as is_glob
from tokenmill.tokens.files import by_prefix as by_prefix
